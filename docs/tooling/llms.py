"""Write llms.txt, an index of the site for language models, and the Markdown that it links to."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.nav import Navigation

from docs.tooling.reference import TABLE


def write_llms_txt(nav: Navigation, sources: Mapping[str, str], config: MkDocsConfig) -> None:
    """`sources` has each page's Markdown by path."""
    site = Path(config.site_dir)
    lines = [f"# {config.site_name}", "", f"> {config.site_description}"]
    sections = defaultdict(list)
    for page in nav.pages:
        sections[page.parent.title if page.parent else "Overview"].append(page)
    for title, pages in sections.items():
        lines += ["", f"## {title}", ""]
        for page in pages:
            source = sources[page.file.src_uri]
            # The reference's text is in docstrings, so only its HTML has it.
            target = page.file.dest_uri if TABLE.search(source) else page.file.src_uri
            (site / page.file.src_uri).write_text(source, encoding="utf-8")
            lines.append(f"- [{page.title}]({target}): {first_sentence(source)}")
    (site / "llms.txt").write_text("\n".join([*lines, ""]), encoding="utf-8")


def first_sentence(markdown: str) -> str:
    paragraph = next(text for text in markdown.split("\n\n") if text and text[0] not in "#<")
    plain = re.sub(r"\[([^\]]+)\](?:\([^)]*\)|\[[^\]]*\])", r"\1", " ".join(paragraph.split()))
    return re.split(r"(?<=[.?]) ", plain)[0]
