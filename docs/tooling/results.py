"""Write a benchmark's or an evaluation's tables into the page that shows them."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1]


def write_results(page: str, name: str, text: str) -> None:
    """Replace what stands between the markers of `name`. A new name is added at the page's end."""
    path = DOCS / page
    start, end = f"<!-- results: {name} -->", f"<!-- end of results: {name} -->"
    section = f"{start}\n\n{text.strip()}\n\n{end}"
    old = path.read_text(encoding="utf-8")
    new, found = re.subn(f"(?s){re.escape(start)}.*?{re.escape(end)}", lambda _: section, old)
    path.write_text(new if found else f"{old}\n{section}\n", encoding="utf-8")
