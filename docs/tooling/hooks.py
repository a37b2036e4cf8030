"""The hooks that MkDocs calls."""

import re
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.nav import Navigation
from mkdocs.structure.pages import Page

sys.path.append(str(Path(__file__).parents[2]))  # MkDocs loads this file by its path

from docs.tooling.figures import with_figures
from docs.tooling.llms import write_llms_txt
from docs.tooling.reference import with_entries

REMOTE = re.compile(r'<(?:\w+ [^>]*\bsrc|link rel="stylesheet" href)="((?:https?:)?//[^"]*)')

_nav: Navigation
_sources: dict[str, str] = {}


def on_nav(nav: Navigation, **_: object) -> None:
    global _nav
    _nav = nav


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    _sources[page.file.src_uri] = markdown
    return with_figures(with_entries(markdown))


def on_post_page(output: str, page: Page, **_: object) -> None:
    if remote := REMOTE.search(output):
        raise PluginError(f"{page.file.src_uri} loads {remote[1]}, but the site must work offline.")


def on_post_build(config: MkDocsConfig) -> None:
    write_llms_txt(_nav, _sources, config)
