"""Tools' updates to the state, held until their round ends.

Written at once, two that collide would fail inside LangGraph and leave a checkpoint that not even
`get_state` can open.
"""

import operator
from collections.abc import Iterable
from typing import Annotated, Any

from langgraph.errors import InvalidUpdateError

from agentpatterns._core.engine import overwrite, overwritten
from agentpatterns._core.errors import MisuseError
from agentpatterns._core.reducers import Write
from agentpatterns._core.turn import Turn

UPDATES = "_updates"
HELD = Annotated[list, operator.add]


class ConflictingUpdatesError(MisuseError, InvalidUpdateError):
    def __init__(self, key: str, first: str, second: str) -> None:
        super().__init__(
            f"Calls of {first!r} and {second!r} ran in parallel and both set {key!r}, so one "
            "update would be lost. Pass parallel_tools=False to run calls in order, or give the "
            "key a reducer in state_schema=."
        )


def hold(turn: Turn, tool: str, writes: Iterable[Write]) -> None:
    if plain := [[key, _as_data(write)] for key, write in writes]:
        turn.write(UPDATES, [{"tool": tool, "writes": plain}])


def _as_data(write: Any) -> Any:
    replaces, value = overwritten(write)
    return overwrite(value) if replaces else value


def refuse_conflicts(turn: Turn) -> None:
    setters: dict[str, str] = {}
    for update in turn[UPDATES]:
        for key in {key for key, write in update["writes"] if _sets(turn, key, write)}:
            if key in setters:
                raise ConflictingUpdatesError(key, setters[key], update["tool"])
            setters[key] = update["tool"]


def _sets(turn: Turn, key: str, write: Any) -> bool:
    is_plain = key in turn.keys.reducers and turn.keys.reducers[key] is None
    return is_plain or overwritten(write)[0]


def release(turn: Turn, updates: Iterable[dict[str, Any]]) -> None:
    for update in updates:
        for key, write in update["writes"]:
            turn.write(key, write)
    turn.reset(UPDATES)
