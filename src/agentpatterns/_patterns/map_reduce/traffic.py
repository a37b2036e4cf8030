"""What the tasks of one run share: the cap, the threads, and whether to carry on."""

from langchain_core.runnables.config import ContextThreadPoolExecutor

from agentpatterns._core.config import current_config
from agentpatterns._core.run import Run
from agentpatterns._patterns.map_reduce.progress import Progress
from agentpatterns._patterns.map_reduce.slots import Relay, Slots

_AS_MANY_AS_NEEDED = 1_000_000  # the slots are the limit, and a mapper's own steps may fan out


class Traffic:
    """Made by the first task of a run that needs it.

    Attributes:
        calls: The cap on calls of the mapper and the reducer.
        halted: Whether the run is ending in an error, so that no further item may start.
        stopped_by: The limit that stopped an item, after which none starts either.
    """

    def __init__(self, cap: int) -> None:
        self.calls = Slots(cap)
        self.chunks = Relay()
        self.batches = Relay()
        self.progress = Progress()
        self.halted = False
        self.stopped_by: str | None = None
        self.threads = ContextThreadPoolExecutor(_AS_MANY_AS_NEEDED, "agentpatterns-map")
        Run.of(current_config()).callback(self._close)

    def started(self, index: int) -> None:
        self.batches.started(index)
        self.chunks.started(index)

    def _close(self) -> None:
        self.halted = True
        self.threads.shutdown(wait=False)
