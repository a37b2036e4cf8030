"""A short generated history on each database. `python -m` on this folder plays a long one."""

import pytest

from tests.integration.history.runner import History


@pytest.mark.parametrize(("name", "seed"), [("postgres", 6), ("valkey", 7), ("sqlite", 9)])
def test_no_message_is_lost_and_no_effect_is_repeated_or_forgotten(request, tmp_path, seed, name):
    database = request.getfixturevalue(name)
    database.empty()
    with History(name, database.url, tmp_path, lease_scale=0.3) as history:
        [reports] = history.rounds(seed, 40)
    assert not reports, "\n\n".join(reports)
    assert history.ends.keys() >= {"answered", "killed", "cancelled", "StorageError"}
