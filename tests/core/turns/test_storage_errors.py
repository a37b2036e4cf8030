"""An error of the saver is never taken for the step's."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

import agentpatterns as ap
from tests.core.turns.kit import Shop
from tests.support import thread, user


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
def test_on_error_does_not_answer_for_it(run, kind, nth):
    graph = ap.with_recovery(getattr(Shop(), kind)(), on_error="Sorry.", checkpointer=Blipping(nth))
    with pytest.raises(ConnectionError, match="blip"):
        run(graph, user("Buy"), thread())


def test_one_that_langgraph_hides_while_it_pauses_is_raised(run):
    class LosingPauses(InMemorySaver):
        def put_writes(self, config, writes, *args, **kwargs):
            if writes[0][0] == "__interrupt__":
                raise ConnectionError("blip")
            super().put_writes(config, writes, *args, **kwargs)

    graph = ap.with_recovery(ap.make_approval_gate("Paid."), checkpointer=LosingPauses())
    with pytest.raises(ConnectionError, match="blip"):
        run(graph, user("Pay"), thread())
