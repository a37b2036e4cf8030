"""`idempotency_key()` in tools, the library's and LangChain's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.func import task
from langgraph.graph import START, StateGraph

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, tool_call
from tests.approval.kit import AT_ONCE, MODES, Chat, Shop, Till, chain, saved
from tests.support import reply, thread, user

AGENTS = {
    "tool agent": lambda model, tools, **o: ap.make_tool_agent_subgraph(
        model, tools, on_tool_error="raise", **o
    ),
    "create_agent": create_agent,
}


@pytest.fixture(params=AGENTS)
def agent(request):
    def build(till, script, **options):
        pay = tool("pay", description="Pays.")(lambda amount: till.pay(amount))
        return AGENTS[request.param](ScriptedChatModel(script, strict=False), [pay], **options)

    return build


def reusing_ids(seen):
    """Two equal calls a turn, always under the same ids."""
    calls = [{"name": "pay", "args": {"amount": 5}, "id": id} for id in ("a", "b")]
    return "Done." if isinstance(seen[-1], ToolMessage) else AIMessage("", tool_calls=calls)


def paying_twice(seen):
    """Two equal calls, one after the other, under new ids each time."""
    paid = sum(isinstance(message, ToolMessage) for message in seen)
    return tool_call("pay", amount=5) if paid < 2 else "Done."


def test_outside_a_tool_or_action_it_is_an_error():
    with pytest.raises(ap.AgentPatternsError, match="only inside"):
        ap.idempotency_key()
    with pytest.raises(ap.AgentPatternsError, match="only inside"):
        chain(node=lambda _: ap.idempotency_key()).invoke({"amount": 1})


@pytest.mark.parametrize("options", [dict, saved])
def test_calls_differ_though_the_model_reuses_ids_across_turns_and_threads(run, agent, options):
    till = Till()
    graph = agent(till, reusing_ids, **options())
    asha, ravi = Chat(graph, run), Chat(graph, run)
    asha.ask(), asha.ask(), ravi.ask()
    assert len(set(till.keys)) == len(till.keys) == 6


def test_a_call_that_is_resumed_has_its_key(run, agent):
    till = Till(OSError())
    chat = Chat(agent(till, paying_twice, **saved()), run)
    with suppress(OSError):
        chat.ask()
    chat.send(None)
    first, replayed, second = till.keys
    assert first == replayed != second


@pytest.mark.parametrize("mode", MODES)
def test_tools_in_an_action_have_keys_of_their_own_that_last_through_a_retry(run, agent, mode):
    till = Till(None, OSError())
    chat = Chat(ap.make_approval_gate(agent(till, paying_twice), mode=mode, **saved()), run)
    chat.ask()
    with suppress(OSError):
        chat.resolve()
    chat.resolve(retry=True)
    first, second, *again = till.keys
    assert first != second
    assert again == ([second] if mode == "interrupt" else [first, second])


@pytest.mark.parametrize("is_action", [False, True])
def test_each_task_of_a_supervisors_agent_has_its_own_key(run, is_action):
    till = Till()
    model = ScriptedChatModel([tool_call("pay", task="Pay"), tool_call("pay", task="Pay"), "Done."])
    team = ap.make_supervisor(model, {"pay": ap.Route(lambda _: till.pay(5), "Pays")})
    Chat(ap.make_approval_gate(team, when=lambda _: False) if is_action else team, run).ask()
    assert len(set(till.keys)) == 2


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("batch_size", [1, 2])
def test_each_item_of_a_map_in_an_action_has_its_own_key_and_keeps_it(run, mode, batch_size):
    keys, faults = {"a": set(), "b": set(), "c": set()}, [OSError()]

    def pay(payee):
        keys[payee].add(ap.idempotency_key())
        if payee == "b" and faults:
            raise faults.pop()

    each = ap.make_map_reduce(pay, batch_size=batch_size)
    chat = Chat(ap.make_approval_gate(each, mode=mode, **saved()), run)
    chat.send({"items": list(keys)})
    with pytest.raises(OSError):  # noqa: PT011
        chat.resolve()
    chat.resolve(retry=True)
    assert [len(own) for own in keys.values()] == [1, 1, 1]
    assert len(set.union(*keys.values())) == 3


@pytest.mark.parametrize("agent", AGENTS.values())
def test_each_item_of_nested_maps_in_a_tool_has_its_own_key(run, agent):
    till = Till()
    each = ap.make_map_reduce(ap.make_map_reduce(till.pay, batch_size=2))
    batches = {"items": [{"items": [5, 5]}] * 2}
    pay = tool("pay", description="Pays.")(lambda: str(each.invoke(batches)))
    Chat(agent(ScriptedChatModel([tool_call("pay"), "Done."]), [pay]), run).ask()
    assert len(set(till.keys)) == 4


def test_actions_that_need_no_review_have_keys_too(run):
    till = Till()
    chat = Chat(till.gate(when=lambda _: False), run)
    chat.ask(), chat.ask()
    assert len(set(till.keys)) == 2


@pytest.mark.parametrize("options", [dict, saved])
def test_an_action_that_needs_no_review_keeps_its_key_under_recovery(run, options):
    till = Till(ConnectionError())
    graph = ap.with_recovery(till.gate(when=lambda _: False), retry_policy=AT_ONCE, **options())
    chat = Chat(graph, run)
    chat.ask(), chat.ask()
    first, retried, next_turn = till.keys
    assert first == retried != next_turn


def retried_node(gate):
    builder = StateGraph(Shop).add_node("refund", gate, retry_policy=AT_ONCE)
    return builder.add_edge(START, "refund").compile(**saved())


def retried_item(gate):
    items = {"items": [{"amount": 1}]}
    each = ap.make_map_reduce(gate, len, retry_policy=AT_ONCE)
    return ap.make_pipeline({"list": lambda _: items, "pay": each}, **saved())


def retried_tool(gate):
    pay = tool("pay", description="Pays.")(lambda: str(gate.invoke({"amount": 1})))
    model = ScriptedChatModel([tool_call("pay"), "Done."])
    return ap.make_tool_agent_subgraph(model, [pay], retry_policy=AT_ONCE, **saved())


@pytest.mark.parametrize("retried", [retried_node, retried_item, retried_tool])
def test_no_retry_policy_asks_again_or_changes_the_key(run, retried):
    till = Till(ConnectionError())
    chat = Chat(retried(till.gate()), run)
    chat.ask()
    chat.resolve()
    assert (len(till.keys), len(set(till.keys)), chat.requests) == (2, 1, [])


@pytest.mark.parametrize("inner", [{"timeout": 60}, {"retry_policy": AT_ONCE}])
def test_an_approval_lasts_through_the_retries_of_nested_recoveries(run, inner):
    till = Till(*[ConnectionError()] * 3)
    gate = ap.with_recovery(till.gate(), **inner)
    chat = Chat(
        ap.with_recovery(gate, retry_policy=AT_ONCE._replace(max_attempts=4), **saved()), run
    )
    chat.ask()
    assert chat.resolve()["outcome"]["status"] == "ok"
    assert (len(till.keys), len(set(till.keys)), chat.requests) == (4, 1, [])


def test_requests_of_parallel_calls_are_listed_in_the_order_of_the_calls(run):
    pay = tool("pay", description="Pays.")(lambda amount: "Paid.")
    model = ScriptedChatModel([[tool_call("pay", amount=amount) for amount in range(12)]])
    agent = ap.make_tool_agent_subgraph(model, [pay], interrupt_on={"pay": True})
    chat = Chat(chain(agent=agent, **saved()), run)
    chat.ask()
    assert [request.args["amount"] for request in chat.requests] == list(range(12))


@dataclass
class Basket:
    items: Sequence[str]


class Checkout(Shop):
    extra: object


@pytest.mark.parametrize(
    ("first", "again"), [({0, 8}, {8, 0}), (Basket(("rye",)), Basket(["rye"]))]
)
def test_a_retry_knows_a_state_that_a_checkpoint_has_rearranged(first, again):
    till, extras = Till(ConnectionError()), iter([first, again])
    steps = {"load": lambda _: {"extra": next(extras)}, "pay": till.gate(state_schema=Checkout)}
    chat = Chat(ap.with_recovery(ap.make_pipeline(steps), retry_policy=AT_ONCE, **saved()))
    chat.ask()
    chat.resolve()
    assert (len(till.keys), len(set(till.keys)), chat.requests) == (2, 1, [])


def payer(agent, replies, *faults):
    """An agent whose model gives `replies`, and the keys with which its tool is called."""
    till = Till(*faults)

    def pay(amount: int) -> str:
        """Pay."""
        try:
            return till.pay(amount)
        except TimeoutError as error:
            raise ToolException("The bank did not answer.") from error

    paying = tool(pay)
    paying.handle_tool_error = True
    return agent(ScriptedChatModel(replies), [paying]), till.keys


def paying(amount=5):
    return tool_call("pay", amount=amount)


@pytest.mark.parametrize("make", [ap.make_tool_agent_subgraph, create_agent])
@pytest.mark.parametrize(
    ("replies", "faults", "pattern"),
    [
        ([paying(), paying(), paying()], [TimeoutError()], [0, 0, 1]),
        ([paying(), paying(6), paying()], [], [0, 1, 2]),
        ([[paying(), paying()]], [], [0, 1]),
        ([paying(), paying(), ConnectionError(), paying(), paying()], [], [0, 1, 0, 1]),
    ],
    ids=["after it raised", "after a success", "in one reply", "in a retry"],
)
def test_one_intent_has_one_key(run, make, replies, faults, pattern):
    step, keys = payer(make, [*replies, "Done."], *faults)
    run(ap.with_recovery(step, retry_policy=AT_ONCE, **saved()), user("Pay"), thread())
    assert [list(dict.fromkeys(keys)).index(key) for key in keys] == pattern


@pytest.mark.parametrize("batch_size", [1, 3])
def test_in_a_retry_each_item_of_a_map_has_the_key_that_it_had(run, batch_size):
    def total(values):
        if len(keys) == 3:
            raise ConnectionError

    step, keys = payer(
        ap.make_tool_agent_subgraph, lambda seen: "Done." if seen[-1].type == "tool" else paying()
    )
    job = ap.make_map_reduce(step, total, batch_size=batch_size)
    run(ap.with_recovery(job, retry_policy=AT_ONCE), {"items": [user("Pay")] * 3})
    assert (len(set(keys[:3])), set(keys[3:])) == (3, set(keys[:3]))


def test_a_specialists_call_keeps_its_key_though_a_retry_words_the_task_anew(run):
    step, keys = payer(ap.make_tool_agent_subgraph, [paying(), "Paid."] * 2)
    tasks = [tool_call("billing", task=task) for task in ("Pay.", "Please pay.")]
    model = ScriptedChatModel([tasks[0], ConnectionError(), tasks[1], "Done."])
    team = ap.make_supervisor(model, {"billing": ap.Route(step, "Pays")})
    run(ap.with_recovery(team, retry_policy=AT_ONCE), user("Pay"))
    assert keys == [keys[0]] * 2


def test_after_a_retry_and_a_resume_each_graph_in_an_item_gives_its_own_result(run):
    def writer(text):
        model = ScriptedChatModel([ConnectionError(), text])
        return ap.make_retry_loop(model, lambda text, state: None)

    def describe(item):
        return [step.invoke(user(item))["messages"][-1].text for step in steps]

    steps, config = [writer("Title"), writer("Summary")], thread()
    graph = ap.make_map_reduce(describe, retry_policy=AT_ONCE._replace(max_attempts=2), **saved())
    with pytest.raises(ConnectionError):
        run(graph, {"items": ["a"]}, config)
    assert run(graph, None, config)["result"] == [["Title", "Summary"]]


@pytest.mark.parametrize("options", [dict, saved])
@pytest.mark.parametrize("as_step", [lambda node: node, lambda node: chain(node=node)])
def test_the_tasks_of_a_node_have_keys_of_their_own_that_last(agent, as_step, options):
    till = Till(None, ConnectionError())
    pay = paying_in_a_task(agent, till)

    def pay_twice(state):
        pay().result(), pay().result()

    Chat(ap.with_recovery(as_step(pay_twice), retry_policy=AT_ONCE, **options())).ask()
    assert [till.keys.index(key) for key in till.keys] == [0, 1, 0, 1]


def test_a_call_keeps_its_key_in_the_next_attempt_of_a_retried_node(run, agent):
    pays = agent(till := Till(None, ConnectionError()), paying_twice)
    chat = Chat(retried_node(ap.make_pipeline({"pay": pays})), run)
    chat.ask()
    assert [till.keys.index(key) for key in till.keys] == [0, 1, 0, 1]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_in_a_retried_node_each_item_and_each_turn_has_its_own_key(run, agent, batch_size):
    till = Till()
    pays = agent(till, lambda seen: "Done." if seen[-1].type == "tool" else paying())
    steps = {
        "list": lambda _: {"items": [user("Pay")] * 3},
        "pay": ap.make_map_reduce(pays, len, batch_size=batch_size),
    }
    chat = Chat(retried_node(ap.make_pipeline(steps)), run)
    chat.ask(), chat.ask()
    assert len(set(till.keys)) == 6


def paying_in_a_task(agent, till, name="pay"):
    pays = agent(till, lambda seen: "Done." if seen[-1].type == "tool" else paying())
    return task(name=name)(lambda: reply(pays.invoke(user("Pay"))))


def test_the_tasks_of_two_runs_of_a_graph_have_keys_of_their_own(run, agent):
    pay = paying_in_a_task(agent, till := Till())
    graph = ap.make_pipeline({"a": lambda _: pay().result()})

    def twice(state):
        graph.invoke(user("One")), graph.invoke(user("Two"))

    run(ap.with_recovery(twice, retry_policy=AT_ONCE), user("Pay"))
    assert len(set(till.keys)) == 2


def test_tasks_with_the_name_of_a_node_have_keys_of_their_own(run, agent):
    pay = paying_in_a_task(agent, till := Till(), name="step")
    graph = ap.with_recovery(lambda _: pay().result() + pay().result(), retry_policy=AT_ONCE)
    assert "step" in graph.nodes
    run(graph, user("Pay"))
    assert len(set(till.keys)) == 2
