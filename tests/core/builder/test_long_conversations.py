"""A thread never becomes unusable by growing, with a `Compact` or with no option at all."""

import re
from contextlib import suppress
from itertools import pairwise

import pytest
from langchain_core.documents import Document
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.messages.utils import count_tokens_approximately as tokens
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import agentpatterns as ap
from agentpatterns import Compact
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.support import parent, reply, texts, thread, user

WINDOW = 600
HUGE = "word " * 3_000

both_ways = pytest.mark.parametrize("trim", [None, Compact(WINDOW)], ids=["no option", "Compact"])


class Small:
    """A model with a small window. `taken` has the requests that fitted."""

    def __init__(self, answer=lambda request: "Noted.", window=WINDOW):
        self.taken, self.refusals = [], 0

        def respond(request):
            if tokens(request) > window:
                self.refusals += 1
                raise ContextOverflowError("No room.")
            self.taken.append(request)
            return answer(request)

        self.model = ScriptedChatModel(respond)


def look(page: int = 0) -> str:
    """Look something up."""
    return f"page {page} " + "text " * 80


def looks_once(request):
    return "Found." if request[-1].type == "tool" else tool_call("look")


def question(number):
    return f"Question <{number}> " + "please " * 15


def earlier(turns):
    return [m for n in range(turns) for m in (HumanMessage(question(n)), AIMessage("Noted."))]


def numbers_in(*requests):
    said = " ".join(message.text for request in requests for message in request)
    return [int(number) for number in re.findall(r"<(\d+)>", said)]


def chat(model, trim=None, tools=(), **options):
    return ap.make_tool_agent_subgraph(model, tools, trim_history=trim, **options)


def talk(graph, turns, run=lambda graph, *args: graph.invoke(*args), config=None):
    config = config or thread()
    return [run(graph, user(question(n)), config) for n in turns]


@both_ways
def test_a_long_thread_answers_every_turn_and_keeps_every_message(run, trim):
    small = Small(looks_once)
    agent = chat(small.model, trim, [look], system_prompt="Sell.", checkpointer=InMemorySaver())
    states = talk(agent, range(20), run)
    assert {(reply(state), state["outcome"]["status"]) for state in states} == {("Found.", "ok")}
    assert texts(states[-1])[2::4] == [look()] * 20
    assert [state["outcome"].get("compacted") for state in states[::19]] == [None, True]
    assert {request[0].text for request in small.taken} == {"Sell."}
    assert [numbers_in(request)[-1] for request in small.taken[::2]] == [*range(20)]
    assert small.refusals <= (0 if trim else 12)


NESTS = {
    "budget": lambda step: ap.with_budget(
        ap.with_recovery(step), ap.Budget(model_calls=9), checkpointer=InMemorySaver()
    ),
    "hand-written root": lambda step: parent(a=step, checkpointer=InMemorySaver()),
}


@both_ways
@pytest.mark.parametrize("nest", NESTS)
def test_a_nested_pattern_extends_its_request_between_cuts(nest, trim):
    small = Small()
    states = talk(NESTS[nest](chat(small.model, trim)), range(30))
    cuts = sum(new[: len(old)] != old for old, new in pairwise(small.taken))
    assert 1 <= cuts <= 3
    assert small.refusals == (0 if trim else cuts)
    assert all(ended["compacted"] for ended in states[-1]["outcomes"].values())


def test_old_results_are_cleared_before_any_turn_is_dropped():
    small = Small(looks_once)
    talk(chat(small.model, Compact(WINDOW), [look], checkpointer=InMemorySaver()), range(4))
    results = [message.text for message in small.taken[-1] if message.type == "tool"]
    assert numbers_in(small.taken[-1]) == [0, 1, 2, 3]
    assert (results[0], results[-1]) == ("[This result was removed to save room.]", look())


@both_ways
def test_a_long_tool_loop_keeps_its_question_and_its_latest_result(trim):
    pages = iter(range(30))
    small = Small(
        lambda _: "Done." if (n := next(pages, None)) is None else tool_call("look", page=n)
    )
    state = chat(small.model, trim, [look], max_model_calls=31).invoke(user("Read it all."))
    assert reply(state) == "Done."
    assert {request[0].text for request in small.taken} == {"Read it all."}
    assert [request[-1].text for request in small.taken[1:]] == [*map(look, range(30))]


@both_ways
def test_a_result_that_cannot_fit_is_shortened(trim):
    def look() -> str:
        """Look something up."""
        return f"First {HUGE} last"

    small = Small(looks_once)
    state = chat(small.model, trim, [look]).invoke({"messages": [*earlier(3), "Look."]})
    assert reply(state) == "Found."
    assert re.fullmatch(r"First word .* word\s+last\n.*shortened.*", small.taken[-1][-1].text)


@both_ways
def test_a_call_that_cannot_fit_is_shortened_and_costs_the_next_turn_nothing(trim):
    saved = []

    def save(name: str, text: str) -> str:
        """Save a file."""
        saved.append(text)
        return "Saved."

    replies = iter(["Noted.", tool_call("save", name="a.txt", text=HUGE), "Done.", "Noted."])
    small = Small(lambda request: next(replies))
    states = talk(chat(small.model, trim, [save], checkpointer=InMemorySaver()), range(3))
    assert ([*map(reply, states)], saved) == (["Noted.", "Done.", "Noted."], [HUGE])
    [call] = small.taken[2][-2].tool_calls
    assert call["args"]["name"] == "a.txt"
    assert "shortened" in call["args"]["text"]
    assert numbers_in(small.taken[-1])[-2:] == [1, 2]
    assert states[-1]["messages"][3].tool_calls[0]["args"]["text"] == HUGE


PATTERNS = {
    "tool agent": chat,
    "supervisor": lambda model, trim, **o: ap.make_supervisor(
        model, {"a": ap.Route("A.")}, system_prompt=lambda state: "Lead.", trim_history=trim, **o
    ),
    "retry loop": lambda model, trim, **o: ap.make_retry_loop(
        model, lambda text, state: None, trim_history=trim, **o
    ),
    "retrieval": lambda model, trim, **o: ap.make_retrieval_branch(
        model, lambda query: [Document("Rye.")], require_citations=False, trim_history=trim, **o
    ),
}


@both_ways
@pytest.mark.parametrize("kind", PATTERNS)
def test_a_message_that_cannot_fit_ends_its_turn_and_costs_the_next_nothing(run, kind, trim):
    small, config = Small(), thread()
    graph = PATTERNS[kind](small.model, trim, checkpointer=InMemorySaver())
    run(graph, user(question(0)), config)
    refused = run(graph, user(HUGE), config)
    assert (refused["outcome"]["status"], refused["outcome"]["reason"]) == ("failed", "too_long")
    assert refused["messages"][-1].type == "ai"
    assert reply(run(graph, user(question(1)), config)) == "Noted."
    assert numbers_in(small.taken[-1]) == [0, 1]


@both_ways
@pytest.mark.parametrize("kind", PATTERNS)
def test_a_history_of_many_windows_is_answered(kind, trim):
    state = PATTERNS[kind](Small().model, trim).invoke({"messages": [*earlier(300), "Well?"]})
    assert (reply(state), state["outcome"]["compacted"]) == ("Noted.", True)


@both_ways
def test_a_routers_classifier_is_fitted(trim):
    small = Small(lambda request: "a", window=150 if trim is None else WINDOW)
    router = ap.make_router(small.model, {"a": ap.Route("A.")}, fallback="?", trim_history=trim)
    state = router.invoke({"messages": [*earlier(50), "Well?"]})
    assert (reply(state), state["outcome"]["compacted"]) == ("A.", True)


def test_a_planner_is_fitted():
    plans = iter(['{"steps": [{"id": "1", "agent": "a", "task": "Go."}]}', "Done."])
    small = Small(lambda request: next(plans))
    planner = ap.make_planner(small.model, {"a": ap.Route("A.")})
    assert reply(planner.invoke({"messages": [*earlier(50), question(50)]})) == "Done."
    assert [numbers_in(request)[-1] for request in small.taken] == [50, 50]
    assert planner.invoke(user(HUGE))["outcome"]["reason"] == "too_long"


def test_a_system_message_in_the_history_outlasts_a_cut():
    small = Small()
    chat(small.model).invoke({"messages": [SystemMessage("Be brief."), *earlier(50), "Well?"]})
    assert small.taken[0][0].text == "Be brief."


@both_ways
def test_a_thread_that_gets_a_new_system_message_with_every_turn_stays_usable(trim):
    small, config = Small(), thread()
    graph = chat(small.model, trim, checkpointer=InMemorySaver())
    for n in range(30):
        system = SystemMessage(f"The time is <{n}>. " + "Be kind. " * 15)
        assert reply(graph.invoke({"messages": [system, "Well?"]}, config)) == "Noted."
        told = numbers_in(small.taken[-1])
        assert (told[0], told[-1]) == (0, n)


@pytest.mark.parametrize("history", [earlier(100), [HumanMessage(HUGE), AIMessage("Noted.")]])
def test_a_new_process_finds_the_cut_before_a_budget_can_refuse_the_whole(history, monkeypatch):
    small, saver, config = Small(), InMemorySaver(), thread()

    def shop(tokens):
        return ap.with_budget(chat(small.model), ap.Budget(tokens=tokens), checkpointer=saver)

    shop(100_000).invoke({"messages": [*history, "Well?"]}, config)
    monkeypatch.setattr("agentpatterns._core.builder.fitting._cut_threads", {})
    small.refusals = 0
    assert (reply(shop(2 * WINDOW).invoke(user("And?"), config)), small.refusals) == ("Noted.", 0)


def test_a_refused_request_counts_in_a_budget_but_not_in_max_model_calls():
    small = Small()
    budgeted = ap.with_budget(chat(small.model, max_model_calls=1), ap.Budget(model_calls=5))
    ended = budgeted.invoke({"messages": [*earlier(16), "Well?"]})["outcome"]
    assert (ended["status"], ended["usage"]["model_calls"], small.refusals) == ("ok", 2, 1)


@both_ways
def test_a_turn_that_fits_asks_the_saver_for_no_cut(trim):
    namespaces = []

    class Saver(InMemorySaver):
        def get_tuple(self, config):
            namespaces.append(config["configurable"].get("checkpoint_ns", ""))
            return super().get_tuple(config)

    agent, config = chat(Small().model, trim, checkpointer=Saver()), thread()
    talk(agent, range(3), config=config)
    assert not any("cuts" in namespace for namespace in namespaces)
    talk(agent, range(3, 20), config=config)
    assert any("cuts" in namespace for namespace in namespaces)


def test_each_message_is_summarised_once_even_by_a_graph_that_is_built_for_each_turn(run):
    small, saver, config = Small(), InMemorySaver(), thread()
    writer = Small(lambda request: "The gist.", window=10_000)
    for n in range(30):
        agent = chat(small.model, Compact(WINDOW, summarize_with=writer.model))
        run(ap.with_recovery(agent, checkpointer=saver), user(question(n)), config)
    assert numbers_in(*writer.taken, small.taken[-1]) == [*range(30)]
    assert "The gist." in small.taken[-1][0].text
    assert "The gist." in writer.taken[-1][-1].text


@pytest.mark.parametrize("failing", [{1}, {2}, {3}, {4}, {1, 2, 3, 4}], ids=str)
def test_each_message_is_summarised_once_though_a_parent_puts_recovered_calls_later(failing):
    def order(number: int) -> str:
        """Place an order."""
        return f"Order <{100 + number}>"

    def answer(request):
        number = numbers_in([message for message in request if message.type == "human"])[-1]
        if number not in failing:
            return "Noted."
        return OSError() if request[-1].type == "tool" else tool_call("order", number=number)

    summarizer, config = ScriptedChatModel(lambda request: "Summary."), thread()
    agent = chat(ScriptedChatModel(answer), Compact(150, summarize_with=summarizer), [order])
    graph = parent(a=agent, checkpointer=InMemorySaver())
    for number in range(10):
        with suppress(OSError):
            graph.invoke(user(question(number)), config)
    told = numbers_in(*summarizer.requests)
    assert len(told) == len(set(told))
    assert {*range(6), *(100 + number for number in failing)} <= set(told)


@pytest.mark.parametrize("failure", [ConnectionError(), " "])
def test_a_summary_that_fails_loses_nothing(failure):
    small, writer = Small(), ScriptedChatModel([failure, "The gist."])
    agent = chat(small.model, Compact(WINDOW, summarize_with=writer), checkpointer=InMemorySaver())
    config = thread()
    assert reply(agent.invoke({"messages": [*earlier(20), question(20)]}, config)) == "Noted."
    agent.invoke(user(question(21)), config)
    assert numbers_in(writer.requests[1], small.taken[-1]) == [*range(22)]


def test_a_summariser_with_a_small_window_catches_up_over_several_turns():
    small, writer, config = Small(), Small(lambda request: "The gist."), thread()
    trim = Compact(WINDOW, summarize_with=writer.model)
    agent = chat(small.model, trim, checkpointer=InMemorySaver())
    agent.invoke({"messages": [*earlier(40), question(40)]}, config)
    talk(agent, range(41, 50), config=config)
    assert numbers_in(*writer.taken, small.taken[-1]) == [*range(50)]


def test_a_summary_is_not_streamed_and_counts_in_budgets_and_the_worst_case():
    agent = chat(Small().model, Compact(WINDOW, summarize_with=ScriptedChatModel(lambda _: "Gist")))
    long = {"messages": [*earlier(30), HumanMessage("Well?")]}
    assert "".join(m.text for m, _ in agent.stream(long, stream_mode="messages")) == "Noted."
    ended = ap.with_budget(agent, ap.Budget(model_calls=5)).invoke(long)["outcome"]
    assert (ended["usage"]["model_calls"], ap.worst_case(agent).model_calls) == (2, 20)


def test_a_rewound_thread_is_not_told_of_the_turns_that_were_undone():
    small, config = Small(), thread()
    trim = Compact(WINDOW, summarize_with=ScriptedChatModel(lambda _: "The gist."))
    agent = chat(small.model, trim, checkpointer=InMemorySaver())
    talk(agent, [0], config=config)
    start = agent.get_state(config).config
    agent.invoke({"messages": [*earlier(30), "Well?"]}, config)
    agent.invoke({"messages": [*earlier(40)[20:], "Well?"]}, start)
    assert numbers_in(trim.summarize_with.requests[-1])[:2] == [0, 10]
    assert "The gist." not in trim.summarize_with.requests[-1][-1].text


@both_ways
def test_a_cut_holds_through_a_pause(trim):
    small, config = Small(looks_once), thread()
    agent = chat(
        small.model, trim, [look], interrupt_on={"look": True}, checkpointer=InMemorySaver()
    )
    agent.invoke({"messages": [*earlier(16), "Look."]}, config)
    state = agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), config)
    before, after = small.taken
    assert (after[: len(before)], state["outcome"]["compacted"]) == (before, True)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"max_tokens": 0}, ValueError),
        ({"max_tokens": "9"}, TypeError),
        ({"max_tokens": 9, "summarize_with": 3}, TypeError),
    ],
)
def test_a_bad_argument_is_refused(arguments, error):
    with pytest.raises(error, match=[*arguments][-1]):
        Compact(**arguments)


DATA = "A" * 400_000
PDF = {"type": "file", "base64": DATA, "mime_type": "application/pdf"}


@pytest.mark.parametrize(
    "file",
    [
        PDF,
        {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{DATA}"}},
        {"type": "document", "source": {"type": "base64", "data": DATA}},
        {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}},
    ],
)
def test_an_encoded_file_is_not_counted_by_its_length(run, file):
    model = ScriptedChatModel(["Read.", "Page 2."])
    chat = ap.make_tool_agent_subgraph(model, [], trim_history=Compact(WINDOW))
    first = run(chat, user([file]))["messages"]
    state = run(chat, {"messages": [*first, HumanMessage("Where is the price?")]})
    assert (reply(state), DATA in str(model.requests[1][0].content)) == ("Page 2.", True)


def test_a_document_of_plain_text_is_counted_by_its_length():
    document = {"type": "document", "source": {"type": "text", "data": HUGE}}
    chat = ap.make_tool_agent_subgraph(ScriptedChatModel([]), [], trim_history=Compact(WINDOW))
    assert chat.invoke(user([document]))["outcome"]["reason"] == "too_long"


@both_ways
def test_a_file_that_the_provider_refuses_costs_one_turn(run, trim):
    small = Small()
    chat = ap.make_tool_agent_subgraph(
        small.model, [], trim_history=trim, checkpointer=InMemorySaver()
    )
    config = thread()
    reasons = [run(chat, user(it), config)["outcome"]["reason"] for it in ("Hi", [PDF], "Well?")]
    assert reasons == [None, "too_long", None]
    assert small.taken[-1][0].text == "Hi"
