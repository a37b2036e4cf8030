site_name: agentpatterns
site_description: LangGraph patterns that stay correct and bounded however they are combined.
strict: true
use_directory_urls: false  # so that the pages can also be opened as files
exclude_docs: /tooling/
hooks: [docs/tooling/hooks.py]
watch: [src]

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

extra_css: [assets/site.css]

markdown_extensions:
  - admonition
  - attr_list
  - pymdownx.details
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - autorefs: {link_titles: false}
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            extensions: [docs/tooling/docstrings.py]
            filters: ["!^_", "!^model_", "!^(a?invoke|a?stream|bind_tools)$"]  # LangChain's own
            line_length: 84
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Get started: index.md
  - choosing.md
  - traps.md
  - examples.md
  - Basic patterns:
      - patterns/router.md
      - patterns/tool-agent.md
      - patterns/map-reduce.md
      - patterns/retry-loop.md
      - patterns/retrieval.md
      - patterns/form.md
      - patterns/wrapper.md
  - Production:
      - patterns/budget.md
      - patterns/recovery.md
      - patterns/approval-gate.md
      - patterns/guardrails.md
  - Teams:
      - patterns/pipeline.md
      - patterns/blackboard.md
      - patterns/supervisor.md
      - patterns/planner.md
      - patterns/handoff-team.md
  - Guides:
      - guides/own-graph.md
      - guides/composing.md
      - guides/turns.md
      - guides/budgets.md
      - guides/approvals.md
      - guides/streaming.md
      - guides/long-conversations.md
      - guides/models.md
      - guides/mcp.md
      - guides/testing.md
      - guides/authoring.md
      - guides/tracing.md
      - guides/deploying.md
      - guides/migrating.md
      - guides/errors.md
      - guides/compatibility.md
  - Measurements:
      - benchmarks.md
      - evaluations.md
  - Reference:
      - reference/index.md
      - reference/basic.md
      - reference/limits.md
      - reference/approvals.md
      - reference/output.md
      - reference/checks.md
      - reference/teams.md
      - reference/evaluation.md
      - reference/testing.md
      - reference/authoring.md
  - contributing.md
