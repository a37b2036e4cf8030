"""An error of the saver is never taken for the step's."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import agentpatterns as ap
from tests.core.turns.kit import Shop
from tests.support import parent, thread, user


class Blipping(InMemorySaver):
    """Fails its nth write."""

    def __init__(self, nth):
        super().__init__()
        self.left = nth

    def put_writes(self, *args, **kwargs):
        self.left -= 1
        if self.left == 0:
            raise ConnectionError("blip")
        super().put_writes(*args, **kwargs)


@pytest.mark.parametrize("nth", range(1, 8))
@pytest.mark.parametrize("kind", ["agent", "foreign_agent"])
@pytest.mark.usefixtures("lasting_leases")  # or the blip might hit a renewal, which is tried again
def test_on_error_does_not_answer_for_it(run, kind, nth):
    graph = ap.with_recovery(getattr(Shop(), kind)(), on_error="Sorry.", checkpointer=Blipping(nth))
    with pytest.raises(ConnectionError, match="blip"):
        run(graph, user("Buy"), thread())


class LosingPauses(InMemorySaver):
    """Fails to save the pause of the graph at this depth."""

    def __init__(self, depth):
        super().__init__()
        self.depth = depth

    def put_writes(self, config, writes, *args, **kwargs):
        depth = config["configurable"]["checkpoint_ns"].count(":")
        if writes[0][0] == "__interrupt__" and depth == self.depth:
            raise ConnectionError("blip")
        super().put_writes(config, writes, *args, **kwargs)


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize(
    "root",
    [
        lambda step, saver: ap.with_recovery(step, on_error="Sorry.", checkpointer=saver),
        lambda step, saver: parent(step=step, checkpointer=saver),
    ],
    ids=["pattern", "hand-written"],
)
def test_one_that_langgraph_hides_while_it_pauses_is_raised(run, root, depth, durability):
    graph = root(parent(gate=ap.make_approval_gate("Paid.")), LosingPauses(depth))
    with pytest.raises(ConnectionError, match="blip"):
        run(graph, user("Pay"), thread(), durability=durability)
