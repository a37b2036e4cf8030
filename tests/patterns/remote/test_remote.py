"""A wrapped `RemoteGraph`. tests/integration runs these again against a real server."""

import contextvars
import uuid

import pytest
from langgraph.pregel.remote import RemoteException
from langgraph.types import Command

import agentpatterns as ap
from tests.approval.kit import APPROVE, Chat, Shop, chain, edit
from tests.patterns.remote.graphs import Branch, asks
from tests.support import parent, reply, texts, thread, user

CONVERSATION = {"messages": "messages"}


def wrapped(graph, **options):
    to_child = {**CONVERSATION, "amount": "amount"}
    return ap.wrap_foreign_subgraph(graph, to_child=to_child, from_child=CONVERSATION, **options)


@pytest.fixture(params=["alone", "nested"])
def chat_with(request, remote, run, saver):
    def start(name):
        if request.param == "alone":
            return Chat(wrapped(remote(name), checkpointer=saver), run)
        return Chat(parent(Shop, far=wrapped(remote(name)), checkpointer=saver), run)

    return start


def questions(state):
    return {pause.value: pause.id for pause in state.get("__interrupt__", ())}


def test_messages_arrive_as_messages_and_once_over_two_turns(chat_with):
    chat = chat_with("agent")
    chat.ask(text="Buns?")
    messages = chat.ask(text="And now?")["messages"]
    assert [message.type for message in messages] == ["human", "ai", "tool", "ai"] * 2
    call, result, answer = messages[-3:]
    assert (call.tool_calls[0]["id"], answer.text) == (result.tool_call_id, "12 buns")
    assert (answer.usage_metadata["total_tokens"], answer.additional_kwargs) == (5, {})


def test_a_function_reads_messages_too(remote, run):
    graph = ap.wrap_foreign_subgraph(
        remote("agent"), to_child=CONVERSATION, from_child=lambda out: out["messages"][-1].text
    )
    assert texts(run(graph, user("Buns?"))) == ["Buns?", "12 buns"]


def test_pauses_in_a_row_are_each_asked_and_a_second_turn_starts_afresh(chat_with):
    chat = chat_with("in_a_row")
    for turn in (1, 2):
        state = chat.ask(text="A cake")
        for question, answer in [("size?", "big"), ("flavour?", "plum"), ("sure?", "yes")]:
            assert list(questions(state)) == [question]
            state = chat.resume(answer)
        assert (texts(state), questions(state)) == (["A cake", "big and plum", "yes"] * turn, {})


def test_parallel_pauses_are_asked_together_and_answered_together_or_apart(chat_with):
    chat = chat_with("side_by_side")
    asked = questions(chat.ask(text="A cake"))
    state = chat.resume({asked["size?"]: "big", asked["flavour?"]: "plum"})
    assert sorted(texts(state)) == ["A cake", "big", "plum"]

    asked = questions(chat.ask(text="Another"))
    assert questions(chat.resume({asked["flavour?"]: "fig"})) == {"size?": asked["size?"]}
    assert sorted(texts(chat.resume("small"))[3:]) == ["Another", "fig", "small"]


def test_a_run_without_an_answer_stays_paused(chat_with):
    chat = chat_with("typed")
    [pause] = chat.ask()["__interrupt__"]
    assert pause.response_schema == {"type": "integer"}
    assert chat.send(None)["__interrupt__"] == [pause]


def test_a_breakpoint_pauses_too(chat_with):
    chat = chat_with("with_a_breakpoint")
    assert texts(chat.ask(text="Bake")) == ["Bake"]
    assert texts(chat.send(None)) == ["Bake", "Baked."]


@pytest.mark.parametrize(
    ("name", "junk", "answer", "said"),
    [("gate", "yes", APPROVE, "Paid 1200."), ("typed", "many", 3, "3")],
)
def test_a_refused_answer_can_be_corrected(chat_with, name, junk, answer, said):
    chat = chat_with(name)
    [pause] = chat.ask()["__interrupt__"]
    for refused in (junk, {pause.id: junk}):
        with pytest.raises(ap.InvalidDecisionError):
            chat.resume(refused)
    assert texts(chat.resume(answer)) == ["Refund me", said]


def test_the_reviewers_helpers_serve_a_gate_on_the_server(chat_with):
    chat = chat_with("gate")
    chat.ask()
    request = chat.request
    assert (request.name, request.args) == ("refund", {"amount": 1200})
    with pytest.raises(ap.InvalidDecisionError, match="only"):
        chat.resolve(edit(order="another"))
    assert chat.request == request
    assert texts(chat.resolve(edit(amount=900))) == ["Refund me", "Paid 900."]
    with pytest.raises(ap.StaleApprovalError):
        chat.resolve(id=request.id)


def test_an_answer_that_went_to_the_server_is_spent(remote, run, saver):
    steps = chain(far=wrapped(remote("gate")), near=asks("more?"), last=asks("sure?"))
    chat = Chat(parent(Shop, steps=steps, checkpointer=saver), run)
    chat.ask()
    assert list(questions(chat.resume(APPROVE))) == ["more?"]
    assert list(questions(chat.send(None))) == ["more?"]


def test_it_ends_as_the_remote_pattern_does(remote, run):
    state = run(wrapped(remote("abstains")), user("Nuts?"))
    assert state["outcome"]["status"] == state["outcomes"]["step/notes"]["status"] == "abstained"


@pytest.mark.parametrize("context", [Branch("Baner"), {"shop": "Baner"}])
def test_context_and_config_pass_through(remote, run, context):
    graph, config = wrapped(remote("surroundings")), {"configurable": {"tone": "warm"}}
    assert reply(run(graph, user("hi"), config, context=context)) == "Baner warm"
    assert reply(run(graph, user("hi"), context=context)) == "Baner None"


@pytest.mark.parametrize("shop", [None, {"sizes": [1, None], "note": None}])
def test_the_context_arrives_whole_beside_settings(remote, run, shop):
    plain, warm = remote("surroundings"), {"configurable": {"tone": "warm"}}
    for graph, config in (plain, warm), (plain.with_config(warm), {}):
        said = reply(run(wrapped(graph), user("hi"), config, context={"shop": shop}))
        assert said == f"{shop} warm"


def test_each_item_of_a_map_has_a_thread_of_its_own(remote, run, saver):
    graph = ap.make_map_reduce(wrapped(remote("agent")), checkpointer=saver)
    results = run(graph, {"items": [user("Ann"), user("Bob")]}, thread())["result"]
    asked = [[m.text for m in result["messages"] if m.type == "human"] for result in results]
    assert asked == [["Ann"], ["Bob"]]


def test_a_named_thread_serves_one_conversation_and_no_map(remote, run, saver):
    name = str(uuid.uuid4())
    named = remote("agent").with_config(configurable={"thread_id": name})
    with pytest.raises(ap.MisuseError, match="names its thread"):
        run(ap.make_map_reduce(wrapped(named)), {"items": [user("Ann")]})
    graph, first = wrapped(named, checkpointer=saver), thread()
    for _ in range(2):
        assert run(graph, user("Ann"), first)["outcome"]["remote_thread_id"] == name
    with pytest.raises(ap.MisuseError, match="names its thread"):
        run(graph, user("Bob"), thread())


def test_a_first_run_that_another_conversation_overtook_gives_nothing_of_it(remote, saver):
    named = remote("agent").with_config(configurable={"thread_id": str(uuid.uuid4())})
    graph, server = wrapped(named, checkpointer=saver), named.sync_client.runs
    listing = server.list

    def overtaken(thread_id):
        server.list = listing
        contextvars.Context().run(graph.invoke, user("Ann"), thread())
        return []

    server.list = overtaken
    with pytest.raises(ap.MisuseError, match="names its thread"):
        graph.invoke(user("Bob"), thread())


def test_what_would_lose_or_double_the_output_is_refused_when_built(remote):
    with pytest.raises(TypeError, match="with_recovery"):
        wrapped(remote("agent").with_retry())
    named, both = remote("agent").with_config(configurable={"thread_id": "1"}), {"log": "log"}
    with pytest.raises(ValueError, match="both ways"):
        ap.wrap_foreign_subgraph(named, to_child=both, from_child=both)


def test_its_steps_are_streamed_under_its_node(remote):
    chunks = wrapped(remote("surroundings")).stream(
        user("hi"), stream_mode=["updates", "custom", "messages"], subgraphs=True
    )
    seen = [([part.partition(":")[0] for part in path], mode, data) for path, mode, data in chunks]
    assert (["step"], "custom", "looking around") in seen
    updates = [(path, *data) for path, mode, data in seen if mode == "updates"]
    assert updates == [(["step"], "look"), ([], "step")]
    assert [data[0].text for _, mode, data in seen if mode == "messages"] == ["none None"]


def test_the_reply_is_streamed_once(remote, saver):
    assert "".join(ap.stream_reply(wrapped(remote("agent")), user("Buns?"))) == "12 buns"
    chat = Chat(wrapped(remote("gate"), checkpointer=saver))
    chat.ask()
    assert list(ap.stream_reply(chat.graph, Command(resume=APPROVE), chat.config)) == ["Paid 1200."]


def test_an_error_on_the_server_is_raised_here(remote, run):
    with pytest.raises(RemoteException, match="oven"):
        run(wrapped(remote("broken")), user("Bake"))


def test_a_pause_needs_a_checkpointer_here_too(remote, run):
    with pytest.raises(ap.AgentPatternsError, match="checkpointer="):
        run(wrapped(remote("typed")), user("Buns"))
