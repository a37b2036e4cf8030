"""A Griffe extension that readies the docstrings for the reference."""

import re
from typing import Any

import griffe

import agentpatterns
import agentpatterns.testing

PUBLIC = {
    name: f"{module.__name__}.{name}"
    for module in (agentpatterns, agentpatterns.checks, agentpatterns.testing)
    for name in module.__all__
}


class Docstrings(griffe.Extension):
    """Link the public names in the prose, and have `Example:` shown as a console session."""

    def on_instance(self, *, obj: griffe.Object, **kwargs: Any) -> None:
        if obj.docstring is None:
            return

        def link(code: re.Match[str]) -> str:
            name = code[1].removeprefix("checks.")
            return (
                f"[{code[0]}][{PUBLIC[name]}]" if name in PUBLIC and name != obj.name else code[0]
            )

        prose, heading, example = obj.docstring.value.partition("\nExample:\n")
        prose = re.sub(r"`([^`]+)`", link, prose)
        obj.docstring.value = f"{prose}\nExamples:\n{example}" if heading else prose
