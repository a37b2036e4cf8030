"""Turn the reference's tables of names, which a git host shows, into entries from the docstrings.

A row links a name to the source file that defines it. A class of `agentpatterns.authoring` is shown
with only the members that have a row of their own, as `Class.member`.
"""

import re

import agentpatterns
import agentpatterns.authoring
import agentpatterns.testing

TABLE = re.compile(r"^\| Name \| What it is \|\n(?:\|.*\n)+", re.MULTILINE)
ROW = re.compile(r"^\| \[`([\w.]+)`\]\(\.\./\.\./(src/\S+\.py)\) \|", re.MULTILINE)
ALIAS = re.compile(r"^<!-- alias: (\S+) -->$", re.MULTILINE)

# A name that two modules export goes by the later one.
PUBLIC = {
    name: f"{module.__name__}.{name}"
    for module in (
        agentpatterns.authoring,
        agentpatterns.testing,
        agentpatterns.checks,
        agentpatterns,
    )
    for name in module.__all__
}


def with_entries(markdown: str) -> str:
    """The page with directives for mkdocstrings, and anchors for the aliases in signatures."""
    return TABLE.sub(_entries, ALIAS.sub(r"[](){#\1}", markdown))


def _entries(table: re.Match[str]) -> str:
    level = 3 if "\n## " in table.string[: table.start()] else 2
    members: dict[str, list[str]] = {}
    for row, _ in ROW.findall(table[0]):
        name, *member = row.split(".")
        members.setdefault(name, []).extend(member)
    return "\n".join(
        f"::: {PUBLIC[name]}\n    options:\n      heading_level: {level}\n"
        + (f"      members: {listed}\n" if ".authoring." in PUBLIC[name] else "")
        for name, listed in members.items()
    )
