"""Getting a model's arguments to a tool intact, and saying what is wrong with those that are not.

LangChain passes its own values to a tool under ordinary names, such as `config` and `runtime`.
Where the model is told of an argument with such a name, the argument is the model's.
"""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any, get_type_hints

from langchain_core.messages import ToolCall
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel, ValidationError, create_model

from agentpatterns._core.models.structured import problems_of

_TAKEN_BY_RUN = frozenset({"self", "config", "callbacks", "run_manager"})
_MANGLED = {"v__args": "args", "v__kwargs": "kwargs"}


class _PassThrough(StructuredTool):
    def _run(self, /, *args: Any, _config: RunnableConfig, **kwargs: Any) -> Any:  # type: ignore[override]
        if self.func is None:
            return super()._run(config=_config)  # raises that the tool is async-only
        return _with_config(self.func, _config)(*args, **kwargs)

    async def _arun(self, /, *args: Any, _config: RunnableConfig, **kwargs: Any) -> Any:  # type: ignore[override]
        assert self.coroutine, "ainvoke runs a tool that has none in a thread"
        return await _with_config(self.coroutine, _config)(*args, **kwargs)


def _with_config(function: Callable[..., Any], config: RunnableConfig) -> Callable[..., Any]:
    hints = get_type_hints(getattr(function, "func", function))
    return partial(function, **{name: config for name in hints if hints[name] is RunnableConfig})


def shielded(tool: BaseTool) -> BaseTool:
    """`tool`, or a copy that gets the arguments which LangChain would take for its own."""
    if type(tool) is not StructuredTool:
        return tool
    offered = _offered(tool).keys()
    if offered & _MANGLED.keys():
        tool = tool.model_copy(update={"args_schema": _unmangled_schema(tool)})
    return _PassThrough(**dict(tool)) if offered & _TAKEN_BY_RUN else tool


def _unmangled_schema(tool: StructuredTool) -> type[BaseModel]:
    """LangChain offers a parameter named `args` as a `v__args` that the function cannot take."""
    function: Any = tool.func or tool.coroutine
    schema: Any = tool.args_schema
    fields: dict[str, Any] = {
        name: (field.annotation, field)
        for name, field in schema.model_fields.items()
        if name not in _MANGLED
    }
    hints = get_type_hints(function, include_extras=True)
    for name, parameter in signature(function).parameters.items():
        if name in _MANGLED.values() and name not in fields:
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[name] = (hints.get(name, Any), default)
    return create_model(tool.name, __config__=schema.model_config, __doc__=schema.__doc__, **fields)


def with_own_runtime(tool: BaseTool, asked: ToolCall, injected: ToolCall) -> ToolCall:
    """`ToolNode` fills in any parameter named `runtime`, even a film's length in minutes."""
    if "runtime" not in injected["args"] or _offered(tool).get("runtime", {}).keys() <= {"title"}:
        return injected
    args = {name: value for name, value in injected["args"].items() if name != "runtime"}
    if "runtime" in asked["args"]:
        args["runtime"] = asked["args"]["runtime"]
    return {**injected, "args": args}


def _offered(tool: BaseTool) -> dict[str, Any]:
    schema = tool.args_schema
    return dict(schema.get("properties", {})) if isinstance(schema, dict) else tool.args


def argument_problems(tool: BaseTool, call: ToolCall, error: Exception) -> list[str]:
    """What the model must fix, if `error` is about its arguments. Any other error is private."""
    if isinstance(tool.args_schema, dict):
        # LangChain checks nothing against a JSON schema, and a tool may not need all it requires.
        required = tool.args_schema.get("required", ())
        missing = [f"{name}: Field required" for name in required if name not in call["args"]]
        return missing if isinstance(error, TypeError | KeyError) else []
    schema = tool.get_input_schema()
    title = getattr(schema, "model_config", {}).get("title") or schema.__name__
    return problems_of(error) if isinstance(error, ValidationError) and error.title == title else []
