import time
from dataclasses import replace

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from agentpatterns import pending_approvals, resolve_approval, stream_reply, worst_case
from agentpatterns.testing import ScriptedChatModel
from examples.help_desk import stand_in, systems
from examples.help_desk.delivery import BEING_CHECKED, WITHHELD
from examples.help_desk.graph import UNSURE, build_desk
from examples.help_desk.knowledge import NO_ARTICLE
from examples.help_desk.limits import Limits
from examples.help_desk.spans import span_tree
from examples.help_desk.systems import ARTICLES, CHANGES
from examples.help_desk.team import build_team
from examples.help_desk.tool import AWAITING_APPROVAL, NO_PLAN, NOT_APPROVED
from tests.support import reply, texts, thread, user

ACCESS, GRANTED = "Give me access to payroll.", "You now have access to payroll."
GUESTS = "How do guests get online?"


class Desk:
    def __init__(self, build, replies, **storage):
        self.model = ScriptedChatModel(replies)
        self.graph = build(self.model, Limits(), **storage)
        self.config = thread()

    def say(self, message):
        return self.graph.invoke(user(message), self.config)

    def waiting(self):
        return pending_approvals(self.graph, self.config)

    def decide(self, verdict, retry=False, **fields):
        decision = {"type": verdict, **fields}
        return resolve_approval(
            self.graph, self.config, self.waiting()[0].id, decision, retry=retry
        )

    def changes(self):
        return [item.value for item in self.graph.store.search(CHANGES)]


@pytest.fixture
def desk_with(saver, store):
    return lambda replies, build=build_desk: Desk(build, replies, checkpointer=saver, store=store)


@pytest.fixture
def desk(desk_with):
    return desk_with(stand_in.reply)


def status(state):
    return state["outcome"]["status"]


class TestKnowledge:
    def test_a_search_that_finds_nothing_is_refined(self, desk, run):
        state = run(desk.graph, user("How do I work remotely?"), desk.config)
        assert texts(state)[1:] == [ARTICLES["vpn"]]
        assert state["outcomes"]["question/knowledge/step"]["queries"] == [texts(state)[0], "vpn"]
        assert (status(state), state["draft"]) == ("ok", None)

    def test_with_no_article_it_says_so(self, desk):
        state = desk.say("How do I book a desk?")
        assert (texts(state)[1:], status(state)) == ([NO_ARTICLE], "abstained")

    def test_an_answer_that_was_cut_off_still_gets_a_reply(self, desk_with):
        cut_off = AIMessage("Install the", response_metadata={"finish_reason": "length"})
        state = desk_with(["question", cut_off]).say("How do I set up the VPN?")
        assert (texts(state)[1:], status(state)) == ([NO_ARTICLE], "failed")

    def test_what_is_neither_question_nor_request_gets_the_fallback(self, desk):
        assert reply(desk.say("Bananas.")) == UNSURE


class TestDelivery:
    def test_a_screened_answer_waits_in_draft_until_it_is_sent(self, desk):
        assert "".join(stream_reply(desk.graph, user(GUESTS), desk.config)) == BEING_CHECKED
        snapshot = desk.graph.get_state(desk.config)
        assert (status(snapshot.values), snapshot.next) == ("pending", ())
        assert snapshot.values["draft"] == ARTICLES["guest"]
        state = desk.decide("approve")
        assert texts(state) == [GUESTS, BEING_CHECKED, ARTICLES["guest"]]
        assert (status(state), state["draft"]) == ("ok", None)

    def test_a_rejected_draft_is_dropped(self, desk):
        desk.say(GUESTS)
        state = desk.decide("reject")
        assert texts(state) == [GUESTS, BEING_CHECKED, WITHHELD]
        assert (status(state), state["draft"]) == ("rejected", None)

    def test_the_reviewers_edit_is_what_is_sent(self, desk):
        desk.say(GUESTS)
        edit = {"args": {"draft": "Ask at reception."}}
        assert reply(desk.decide("edit", edited_action=edit)) == "Ask at reception."

    def test_later_drafts_do_not_change_one_that_waits(self, desk):
        desk.say(GUESTS)
        desk.say("How do I install software?")
        assert reply(desk.say("How do I add a printer?")) == ARTICLES["printer"]
        sent = [reply(desk.decide("approve")) for _ in range(2)]
        assert sent == [ARTICLES["guest"], ARTICLES["install"]]


class TestTool:
    def test_a_read_only_tool_needs_no_approval(self, desk):
        state = desk.say("Is the wiki down?")
        assert (texts(state)[1:], status(state)) == (["The wiki is down for maintenance."], "ok")

    def test_approving_execute_files_a_request_to_send(self, desk):
        state = desk.say(ACCESS)
        assert (reply(state), status(state), desk.changes()) == (AWAITING_APPROVAL, "pending", [])
        desk.say("Is the wiki down?")  # the conversation goes on, with another plan
        calls = len(desk.model.requests)

        state = desk.decide("approve")
        assert desk.changes() == [{"grant_access": "payroll"}]
        assert (reply(state), status(state), state["draft"]) == (BEING_CHECKED, "pending", GRANTED)
        assert [request.name for request in desk.waiting()] == ["send"]

        state = desk.decide("approve")
        assert (reply(state), status(state), state["draft"]) == (GRANTED, "ok", None)
        assert (desk.waiting(), len(desk.changes()), len(desk.model.requests)) == ([], 1, calls)

    def test_a_rejected_plan_changes_nothing(self, desk):
        desk.say(ACCESS)
        assert (reply(desk.decide("reject")), desk.changes()) == (NOT_APPROVED, [])

    def test_asking_twice_files_one_request(self, desk):
        desk.say(ACCESS)
        desk.say("I need access to PAYROLL, please")
        assert len(desk.waiting()) == 1

    def test_a_request_lapses(self, desk, monkeypatch):
        desk.say(ACCESS)
        later = time.time() + Limits().approval_seconds + 1
        monkeypatch.setattr(time, "time", lambda: later)
        assert desk.waiting() == []

    def test_a_tool_that_fails_after_its_effect_is_retried_without_repeating_it(
        self, desk, monkeypatch
    ):
        def grant_then_fail(service):
            systems.grant_access(service)
            raise ConnectionError

        desk.say(ACCESS)
        with monkeypatch.context() as patch:
            patch.setitem(systems.TOOLS, "grant_access", grant_then_fail)
            with pytest.raises(ConnectionError):
                desk.decide("approve")
        assert desk.decide("approve", retry=True)["draft"] == GRANTED
        assert len(desk.changes()) == 1

    def test_with_no_plan_an_earlier_one_is_not_run(self, desk):
        desk.say("Is the wiki down?")
        assert texts(desk.say("Reset my password."))[3:] == [NO_PLAN]

    def test_a_model_that_cannot_plan_spends_exactly_the_worst_case(self, desk_with):
        desk = desk_with(["request", "Hm.", '{"tool": "format_disk"}', "Hm?"])
        state = desk.say(ACCESS)
        assert (reply(state), status(state), desk.waiting()) == (NO_PLAN, "exhausted", [])
        assert len(desk.model.requests) == worst_case(desk.graph).model_calls


@pytest.mark.parametrize(
    ("build", "raised"),
    [
        (build_desk, {"searches": 5}),
        (build_desk, {"plan_attempts": 6}),
        (build_team, {"handoffs": 2}),
    ],
)
def test_limits_that_add_up_to_too_much_are_refused(build, raised):
    model = ScriptedChatModel([])
    assert worst_case(build(model, Limits())).unbounded == []
    with pytest.raises(ValueError, match="more than 6 model calls"):
        build(model, replace(Limits(), **raised))


def test_the_span_tree_has_each_model_call_under_its_node(desk):
    tracer = RunCollectorCallbackHandler()
    desk.graph.invoke(user("How do I work remotely?"), {**desk.config, "callbacks": [tracer]})
    path, calls = [], []
    for line in span_tree(tracer.traced_runs[0]):
        path[(len(line) - len(line.lstrip())) // 2 :] = [line.split()[0]]
        if "(llm)" in line:
            calls.append("/".join(path[:-1]))
    assert calls == [
        "help_desk/classify",
        "help_desk/question/knowledge/step/rewrite",
        "help_desk/question/knowledge/step/answer",
    ]


class TestTeam:
    @pytest.fixture
    def team(self, desk_with):
        return desk_with(stand_in.reply, build_team)

    def test_the_agents_hand_the_thread_to_each_other(self, team):
        states = [team.say(m) for m in ("Is the wiki down?", "Is the vpn up?", "How do I print?")]
        assert [state["outcome"]["agents"] for state in states] == [
            ["librarian", "technician"],
            ["technician"],
            ["technician", "librarian"],
        ]
        assert reply(states[-1]) == ARTICLES["printer"]

    @pytest.mark.parametrize(("verdict", "said"), [("approve", GRANTED), ("reject", NOT_APPROVED)])
    def test_a_change_pauses_the_run(self, team, verdict, said):
        assert (team.say(ACCESS)["outcome"], team.changes()) == (None, [])
        assert reply(team.decide(verdict)) == said
        assert len(team.changes()) == (verdict == "approve")
