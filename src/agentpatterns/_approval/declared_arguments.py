"""Finding the arguments that a tool does not declare, which LangChain would drop in silence."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

_OPEN_ENDED = ("patternProperties", "allOf", "$ref")  # these may declare any name


class DeclaredArguments:
    """What the model is told that a tool takes, and the other names that the tool accepts."""

    def __init__(self, tool: BaseTool) -> None:
        self._tool = tool
        fields = getattr(tool.args_schema, "model_fields", {})
        self._fields = {*fields, *(field.alias for field in fields.values())}

    def problems(self, args: Mapping[str, Any]) -> list[str]:
        # Building a JSON schema is slow, and most calls need none.
        unsure = {k: v for k, v in args.items() if k not in self._fields or _holds_objects(v)}
        return list(_undeclared(unsure, self._schema, "")) if unsure else []

    @cached_property
    def _schema(self) -> Mapping[str, Any]:
        own = self._tool.args_schema
        schema = dict(convert_to_openai_tool(self._tool)["function"].get("parameters", {}))
        if isinstance(own, dict):
            return schema
        # What the model is told has lost the schema's settings, and the injected arguments.
        allows_more = getattr(own, "model_config", {}).get("extra") == "allow"
        if own is None:
            schema["properties"] = {**schema.get("properties", {}), **self._tool.args}
        return {**schema, "additionalProperties": allows_more, "accepted": self._fields}


def _holds_objects(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_objects, value)))


def _undeclared(value: object, schema: object, path: str) -> Iterator[str]:
    if not isinstance(schema, Mapping):
        return
    choices = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    kind = "array" if isinstance(value, list) else "object"
    if fitting := [c for c in choices if isinstance(c, dict) and c.get("type", kind) == kind]:
        yield from min((list(_undeclared(value, choice, path)) for choice in fitting), key=len)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _undeclared(item, schema.get("items"), f"{path}{index}.")
    elif isinstance(value, dict):
        declared, more = schema.get("properties"), schema.get("additionalProperties")
        is_open = more not in (None, False) or declared is None or schema.keys() & _OPEN_ENDED
        for name, item in value.items():
            if declared and name in declared:
                yield from _undeclared(item, declared[name], f"{path}{name}.")
            elif is_open:
                yield from _undeclared(item, more, f"{path}{name}.")
            elif name not in schema.get("accepted", ()):
                yield f"{path}{name}: There is no such argument. Choose from {list(declared or ())}"
