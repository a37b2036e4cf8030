site_name: agentpatterns
site_description: LangGraph patterns that stay correct and bounded however they are combined.
strict: true
use_directory_urls: false  # so that site/index.html also works when opened as a file
exclude_docs: /tooling/
hooks: [docs/tooling/hooks.py]
watch: [benchmarks/results, evals/results, examples, src]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # it would come from a CDN
  icon:
    logo: material/graph-outline
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light mode}

markdown_extensions:
  - admonition
  - attr_list
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.snippets: {check_paths: true, dedent_subsections: true}
  - pymdownx.superfences
  - pymdownx.tabbed: {alternate_style: true}
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]

nav:
  - Get started: index.md
