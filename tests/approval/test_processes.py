"""Real processes on one SQLite database."""

import multiprocessing
import signal

import pytest

import agentpatterns as ap
from tests.approval import reviewer
from tests.approval.kit import APPROVE, MODES, Chat
from tests.support import texts

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("mode", MODES)]


def exit_codes_of_reviewers(count, folder, mode, chats, **options):
    context = multiprocessing.get_context("forkserver")  # which imports the library only once
    context.set_forkserver_preload([reviewer.__name__])
    requests = [(chat.config, chat.request.id) for chat in chats]
    arguments = (folder, mode, requests, context.Barrier(count))
    processes = [
        context.Process(None, reviewer.approve, None, arguments, options) for _ in range(count)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def lines(file):
    return file.read_text().splitlines()


def test_two_processes_approve_the_same_twenty_requests_at_once(mode, tmp_path):
    with reviewer.shop(tmp_path, mode) as graph:
        chats = [Chat(graph) for _ in range(20)]
        for chat in chats:
            chat.ask()

        assert exit_codes_of_reviewers(2, tmp_path, mode, chats) == [0, 0]

        for record in (lines(tmp_path / "payments"), lines(tmp_path / "stale")):
            assert len(record) == len(set(record)) == 20
        assert [texts(chat.state).count("Paid.") for chat in chats] == [1] * 20


def test_a_kill_between_the_action_and_its_checkpoint_gives_the_same_key(mode, tmp_path):
    with reviewer.shop(tmp_path, mode) as graph:
        chat = Chat(graph)
        chat.ask()
        assert exit_codes_of_reviewers(1, tmp_path, mode, [chat], dies=True) == [-signal.SIGKILL]
        assert chat.request.decision == APPROVE
        with pytest.raises(ap.StaleApprovalError, match="retry=True"):
            chat.resolve()

        result = chat.resolve(retry=True)

        first, again = lines(tmp_path / "payments")
        assert (again, texts(result).count("Paid."), chat.requests) == (first, 1, [])
