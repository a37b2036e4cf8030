"""Tools' updates to the state, held until their round ends and it is known that none collide."""

import operator
from collections.abc import Iterable
from typing import Annotated, Any

from agentpatterns._core.engine.graphs import overwrite, overwritten
from agentpatterns._core.parallel import refuse_conflicts
from agentpatterns._core.state.reducers import Write
from agentpatterns._core.turn import Turn

UPDATES = "_updates"
HELD = Annotated[list, operator.add]


def hold(turn: Turn, tool: str, writes: Iterable[Write]) -> None:
    if plain := [[key, _as_data(write)] for key, write in writes]:
        turn.write(UPDATES, [{"tool": tool, "writes": plain}])


def _as_data(write: Any) -> Any:
    replaces, value = overwritten(write)
    return overwrite(value) if replaces else value


def commit(turn: Turn) -> None:
    named = [(update["tool"], update["writes"]) for update in turn[UPDATES]]
    refuse_conflicts(turn.keys, named, "pass parallel_tools=False to run calls in order")
    release(turn, turn[UPDATES])


def release(turn: Turn, updates: Iterable[dict[str, Any]]) -> None:
    for update in updates:
        for key, write in update["writes"]:
            turn.write(key, write)
    turn.reset(UPDATES)
