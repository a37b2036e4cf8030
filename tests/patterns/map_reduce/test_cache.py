import os
import subprocess
import sys
from functools import partial
from typing import TypedDict

import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langgraph.cache.memory import InMemoryCache
from langgraph.cache.sqlite import SqliteCache
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy

from agentpatterns import (
    MisuseError,
    make_map_reduce,
    make_retrieval_branch,
    make_retry_loop,
    with_recovery,
)
from agentpatterns.testing import ScriptedChatModel
from tests.patterns.map_reduce.support import FEW, SOME, Service, numbers
from tests.support import ROOT, reply, user


class Numbers(TypedDict):
    items: list
    result: list


def cached(mapper, cache, policy=None, **options):
    return make_map_reduce(mapper, cache=cache, cache_policy=policy or CachePolicy(), **options)


@pytest.mark.parametrize(("count", "batch_size"), [(FEW, 1), (SOME, 1), (SOME, 8)])
def test_a_job_that_is_run_again_runs_only_its_failures(run, count, batch_size):
    service, cache = Service(down_for={1, 5}), InMemoryCache()
    run(cached(service, cache, on_error="collect", batch_size=batch_size), numbers(count))
    service.down_for = set()
    assert run(cached(service, cache), numbers(count + 30))["result"] == list(range(count + 30))
    assert {n for n, calls in service.calls.items() if calls > 1} == {1, 5}


def test_only_a_graph_that_ended_ok_is_cached(run):
    model = ScriptedChatModel(lambda seen: seen[0].text)
    loop = make_retry_loop(
        model, lambda text, state: "No." if text == "bad" else None, max_attempts=1
    )
    graph = cached(loop, InMemoryCache(), max_concurrency=1)
    for _ in range(2):
        state = run(graph, {"items": [user("good"), user("bad")]})
    assert sorted(request[0].text for request in model.requests) == ["bad", "bad", "good"]
    assert reply(state["result"][0]) == "good"


def test_none_is_cached_until_the_cache_is_cleared(run):
    seen = []
    graph = cached(seen.append, InMemoryCache())
    assert [run(graph, numbers(1))["result"] for _ in range(2)] == [[None]] * 2
    graph.clear_cache()
    run(graph, numbers(1))
    assert seen == [0, 0]


def test_a_value_expires(run):
    service = Service()
    graph = cached(service, InMemoryCache(), CachePolicy(ttl=0))
    run(graph, numbers(1))
    run(graph, numbers(1))
    assert service.calls[0] == 2


@pytest.mark.parametrize("is_pattern", [False, True])
def test_the_cache_may_be_an_enclosing_graphs(run, is_pattern):
    inner = cached(service := Service(), None)
    builder = StateGraph(Numbers).add_node("job", inner).add_edge(START, "job")
    graph = (partial(with_recovery, inner) if is_pattern else builder.compile)(
        cache=InMemoryCache()
    )
    assert [run(graph, numbers(1))["result"] for _ in range(2)] == [[0]] * 2
    assert service.calls[0] == 1
    with pytest.raises(MisuseError, match="cache="):
        run(inner, numbers(1))


def prefixing(prefix):
    return lambda item: prefix + item["messages"]


def echo():
    return ScriptedChatModel(lambda seen: seen[0].text)


class Translator:
    def __init__(self, options):
        self.options, self.calls = options, 0

    def translate(self, item):
        self.calls += 1
        return str(self.options)


def from_source(source):
    exec(source, names := {"__name__": "job"})
    return names["translate"]


@pytest.mark.parametrize(
    "make",
    [
        prefixing,
        lambda word: {"French": lambda item: 1, "German": lambda item: 2}[word],
        lambda word: partial("{}{}".format, word),
        lambda word: ChatPromptTemplate([word + " {messages}"]) | echo() | (lambda m: m.text),
        lambda word: make_retry_loop(echo(), lambda text, state: None, system_prompt=word),
        lambda word: with_recovery(make_retry_loop(word, lambda text, state: None)),
        lambda word: Translator(word).translate,
        lambda word: Translator({"languages": [word]}).translate,
        lambda word: partial(lambda item, is_french: is_french, is_french=word == "French"),
        lambda word: from_source(f"WORD = {word!r}\ndef translate(item): return WORD"),
        lambda word: from_source(f"def translate(item): return {word!r}"),
    ],
)
def test_different_mappers_that_share_a_cache_do_not_share_values(make):
    cache, input = InMemoryCache(), {"items": [{"messages": "Hi"}]}
    french, german, again = (
        cached(make(word), cache).invoke(input)["result"] for word in ("French", "German", "French")
    )
    assert french == again != german


def test_an_object_stays_one_mapper_as_it_counts_and_becomes_another_with_other_text():
    translator, cache = Translator("French"), InMemoryCache()
    for language in ("French", "French", "German"):
        translator.options = language
        assert cached(translator.translate, cache).invoke(numbers(1))["result"] == [language]
    assert translator.calls == 2


def test_callers_with_another_context_or_config_share_no_values(run):
    def search(query, runtime, config):
        found.append(f"{runtime.context} {config['configurable']['region']}")
        return found[-1:]

    found, callers = [], ["acme north", "globex north", "acme south", "acme north"]
    graph = cached(make_retrieval_branch(None, search), InMemoryCache())
    for turn, (tenant, region) in enumerate(map(str.split, callers)):
        config = {"configurable": {"region": region, "thread_id": str(turn)}}
        [state] = run(graph, {"items": [user("Refunds?")]}, config, context=tenant)["result"]
        assert reply(state) == f"{tenant} {region}"
    assert found == callers[:3]


def test_a_mapper_that_takes_the_runtime_needs_a_key_func_which_may_take_it_too(run):
    def mapper(item, runtime):
        seen.append(runtime.context)
        return runtime.context

    with pytest.raises(ValueError, match="key_func"):
        cached(mapper, InMemoryCache())
    seen, policy = [], CachePolicy(key_func=lambda item, runtime: f"{runtime.context}/{item}")
    graph = cached(mapper, InMemoryCache(), policy)
    assert [run(graph, numbers(1), context=who)["result"][0] for who in "aba"] == list("aba")
    assert seen == list("ab")


def test_an_error_of_the_cache_is_not_collected_as_the_items(run):
    with pytest.raises(TypeError, match="serializable"):
        run(cached(lambda item: object(), InMemoryCache(), on_error="collect"), numbers(1))


@pytest.mark.slow
def test_equal_items_have_one_key_in_every_process(tmp_path):
    def printed(seed):
        command = [sys.executable, "-m", __name__, tmp_path / "cache"]
        env = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output(command, cwd=ROOT, env=env)

    assert (len(printed("1").splitlines()), printed("2")) == (2, b"")


if __name__ == "__main__":
    items = [Document("Rye", id="1", metadata={"a": 1}), {"rye", "spelt", "oat", "wheat"}]
    cached(print, SqliteCache(path=sys.argv[1]), max_concurrency=1).invoke({"items": items})
