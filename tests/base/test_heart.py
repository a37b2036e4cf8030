"""The thread that renews what sync runs hold."""

import threading
import weakref

from agentpatterns._base.flow import run_sync
from agentpatterns._base.heart import Heart


def test_a_beat_that_has_been_stopped_is_not_kept_until_the_next_round():
    def pause():
        if has_beaten.is_set():
            is_pausing.set()
            may_go_on.wait(20)
        return 0

    def beat():
        has_beaten.set()
        yield from ()

    has_beaten, is_pausing, may_go_on = (threading.Event() for _ in range(3))
    stop, kept = run_sync(Heart(pause).start(beat)), weakref.ref(beat)
    assert is_pausing.wait(20)
    stop()
    del beat, stop
    assert kept() is None
    may_go_on.set()
