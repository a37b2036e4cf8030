"""The retail support example on real servers. Each command is a process of its own."""

import re
import subprocess
import sys

import pytest

from examples.retail_support.handover import HANDED_OVER
from examples.retail_support.storage import all_items, open_storage
from tests.support import ROOT


@pytest.fixture(params=["postgres", "valkey"])
def server(request):
    server = request.getfixturevalue(request.param)
    server.empty()
    return server


def command(server, module, *arguments):
    url = server.url.replace("valkey://", "redis://")
    line = [sys.executable, "-m", f"examples.{module}", *arguments, "--db", url]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_an_approval_and_a_budget_outlast_their_process_and_a_restart(server):
    asked = command(server, "retail_support", "Refund ORD-1002")
    request = re.search(r"waiting for approval: (\w+)", asked)[1]
    server.restart()
    assert request in command(server, "retail_support.staff")
    assert "$349 is on its way" in command(server, "retail_support.staff", "approve", request)
    assert "ORD-1002 is refunded" in command(server, "retail_support", "Where is order 1002?")

    spent = command(server, "retail_support", "And order 1001?")
    assert f"{HANDED_OVER}\n[exhausted: model_calls | 3 model calls" in spent
    listed = command(server, "retail_support.staff")
    assert "Nothing is waiting" in listed
    assert "the conversation's budget is spent" in listed


def test_every_item_of_a_long_list_is_found(server):
    with open_storage(server.url) as storage:
        for number in range(120):
            storage["store"].put(("threads", "shop"), f"ana/{number}", {"number": number})
        items = all_items(storage["store"], ("threads", "shop"))
    assert sorted(item.value["number"] for item in items) == list(range(120))
