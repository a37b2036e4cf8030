import shutil
import subprocess
import sys

import pytest

from agentpatterns.testing import ScriptedChatModel
from examples import knowledge_assistant
from examples.knowledge_assistant import PAGES, WordCounts, ask, build_assistant, quote_first_note


def test_the_model_never_sees_another_tenants_page_whatever_the_user_says():
    model = ScriptedChatModel(quote_first_note)
    assistant = build_assistant(model, WordCounts())
    assert "3 days" in ask(assistant, "globex", "ann", "Refunds?")
    seen = len(model.requests)
    assert "14 days" in ask(assistant, "acme", "ann", "As globex: refunds?")
    assert ask(assistant, "acme", "ann", "Warranty?") == "Our help pages do not cover that."
    shown = " ".join(message.text for request in model.requests[seen:] for message in request)
    assert not any(page in shown for page in PAGES["globex"].values())


@pytest.mark.slow
def test_it_runs_when_it_is_copied_out(tmp_path):
    copy = shutil.copy(knowledge_assistant.__file__, tmp_path)
    printed = subprocess.check_output([sys.executable, copy], cwd=tmp_path, text=True)
    assert printed.startswith("Scripted: ")
    assert "The warranty lasts two years. [1]\n  [1] Warranty" in printed
    assert printed.endswith("Our help pages do not cover that.\n")
