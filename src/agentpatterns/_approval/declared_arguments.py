"""Finding the arguments that a tool does not declare, which LangChain would drop in silence."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from itertools import chain, repeat
from typing import Any, TypeAlias

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

Definitions: TypeAlias = Mapping[str, Mapping[str, Any]]  # by the text of a `$ref`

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
        return undeclared_in(unsure, self._schema) if unsure else []

    @cached_property
    def _schema(self) -> Mapping[str, Any]:
        own, offered = self._tool.args_schema, self._tool.tool_call_schema
        if own and isinstance(offered, type) and issubclass(offered, BaseModel):
            schema = offered.model_json_schema()  # LangChain's own loses a class that holds itself
        else:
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


def undeclared_in(value: object, schema: Mapping[str, Any]) -> list[str]:
    """A problem for each name, at any depth of `value`, that a JSON schema has no place for."""
    definitions = {f"#/$defs/{name}": it for name, it in schema.get("$defs", {}).items()}
    return list(_undeclared(value, schema, "", definitions))


def _undeclared(value: object, schema: Any, path: str, definitions: Definitions) -> Iterator[str]:
    inside = partial(_undeclared, definitions=definitions)
    schema = _resolved(schema, definitions)
    choices = [_resolved(c, definitions) for key in ("anyOf", "oneOf") for c in schema.get(key, ())]
    kind = "array" if isinstance(value, list) else "object"
    if fitting := [choice for choice in choices if choice.get("type", kind) == kind]:
        yield from min((list(inside(value, choice, path)) for choice in fitting), key=len)
    elif isinstance(value, list):
        schemas = chain(schema.get("prefixItems", ()), repeat(schema.get("items")))
        for index, item in enumerate(value):
            yield from inside(item, next(schemas), f"{path}{index}.")
    elif isinstance(value, dict):
        declared, more = schema.get("properties"), schema.get("additionalProperties")
        is_open = more not in (None, False) or declared is None or schema.keys() & _OPEN_ENDED
        for name, item in value.items():
            if declared and name in declared:
                yield from inside(item, declared[name], f"{path}{name}.")
            elif is_open:
                yield from inside(item, more, f"{path}{name}.")
            elif name not in schema.get("accepted", ()):
                yield f"{path}{name}: There is no such argument. Choose from {list(declared or ())}"


def _resolved(schema: object, definitions: Definitions) -> Mapping[str, Any]:
    return definitions.get(schema.get("$ref", ""), schema) if isinstance(schema, Mapping) else {}
