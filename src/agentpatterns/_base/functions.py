"""The one rule for the arguments of every function that a factory takes.

Its usual arguments go first, by position, whatever their names. After them it may take `runtime`,
`config` or `state` by name, and whatever else its place offers.
"""

from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature, signature
from typing import Any, Self

from langchain_core.runnables import Runnable
from langgraph.runtime import get_runtime

from agentpatterns._base.flow import Flow, call, invoke
from agentpatterns._base.scope import ScopeKey, current_config
from agentpatterns._base.validation import require_function

READ_STATE = ScopeKey[Callable[[], Any]](dict)  # gives the state of the pattern that is running

_AMBIENT: Mapping[str, Callable[[], Any]] = {
    "runtime": get_runtime,
    "config": current_config,
    "state": lambda: READ_STATE.get()(),
    "store": lambda: get_runtime().store,
    "writer": lambda: get_runtime().stream_writer,
}
_ALWAYS_OFFERED = ("runtime", "config", "state")
_KEEP_THEIR_DEFAULT = ("state", "items")  # everyday words, which a function may use for its own
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class UserFunction:
    """A user's function, whose signature is read and checked once, when the graph is built.

    Args:
        argument: The factory's argument, for error messages.
        function: What the user gave for it.
        shape: Its usual arguments and its result, such as `"question, document -> bool"`.
        offers: The further names that it may take in this place, such as `"problems"`.
        or_runnable: Whether a Runnable will do. It is invoked with the one usual argument.

    Attributes:
        takes: The names that it takes after its usual arguments.
    """

    def __init__(
        self,
        argument: str,
        function: Any,
        shape: str,
        *,
        offers: Sequence[str] = (),
        or_runnable: bool = False,
    ) -> None:
        self.function = function
        self.takes: tuple[str, ...] = ()
        self._is_runnable = or_runnable and isinstance(function, Runnable)
        if self._is_runnable:
            return
        require_function(argument, function, shape, optional=False)
        arguments = shape.partition("->")[0].strip()
        usual = arguments.count(",") + 1 if arguments else 0
        offered = (*_ALWAYS_OFFERED, *offers)
        own = _signature(function, follow_wrapped=False)
        further = _further_names(own, usual)
        if own is None or _passes_on(own):  # a decorator also asks for what the function in it does
            further += _further_names(_signature(function, follow_wrapped=True), usual)
        bound_already = getattr(function, "keywords", ())
        self.takes = tuple(n for n in offered if n in further and n not in bound_already)
        try:
            if own is not None:
                own.bind(*[None] * usual, **dict.fromkeys(self.takes))
        except TypeError as error:
            raise TypeError(
                f"{argument} must be a function ({shape}): {error}. After its usual arguments it "
                f"may take only these, by name: {', '.join(offered)}. Give any other argument a "
                "default, or bind it with functools.partial."
            ) from None

    @classmethod
    def optional(cls, argument: str, function: Any, shape: str, **options: Any) -> Self | None:
        """The same for an argument that may be None."""
        return None if function is None else cls(argument, function, shape, **options)

    def __call__(self, *usual: Any, **given: Any) -> Flow[Any]:
        """Call it. `given` has the values of `offers`, and any that replace the running node's."""
        if self._is_runnable:
            return invoke(self.function, *usual)
        return call(self.function, *usual, **self.extras(**given))

    def extras(self, **given: Any) -> dict[str, Any]:
        """The arguments that it gets by name."""
        return {name: given[name] if name in given else _AMBIENT[name]() for name in self.takes}


def _signature(function: Callable[..., Any], *, follow_wrapped: bool) -> Signature | None:
    try:
        return signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # many built-ins have none
        return None


def _passes_on(own: Signature) -> bool:
    return any(parameter.kind is Parameter.VAR_KEYWORD for parameter in own.parameters.values())


def _further_names(declared: Signature | None, usual: int) -> list[str]:
    """The parameters after the first `usual` that can be given by name."""
    return [
        parameter.name
        for place, parameter in enumerate(declared.parameters.values() if declared else ())
        if not (place < usual and parameter.kind in _POSITIONAL)
        and parameter.kind not in _VARIADIC
        and (parameter.default is Parameter.empty or parameter.name not in _KEEP_THEIR_DEFAULT)
    ]
