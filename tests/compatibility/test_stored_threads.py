"""Threads that released versions left in a database can be finished by this one."""

import pytest

from tests.compatibility import archive
from tests.compatibility.record import RELEASES, open_chat, scenarios_of, stored_file


@pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release in RELEASES for name in scenarios_of(release)]
)
def test_a_stored_thread_can_be_finished(run, release, name):
    saver, store = archive.loads(stored_file(release).read_text(encoding="utf-8"))
    scenario = scenarios_of(release)[name]()
    scenario.finish(open_chat(name, scenario, saver, store, run))
