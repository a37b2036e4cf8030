"""The client settings of a model that is given as "provider:name"."""

import pytest
from langgraph.types import RetryPolicy

from agentpatterns import make_tool_agent_subgraph, with_recovery
from tests.budget.helpers import look
from tests.support import user
from tests.wire.script import Failure

TWICE = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)


@pytest.mark.parametrize(
    ("own", "around", "requests"), [(None, None, 3), (TWICE, None, 2), (None, TWICE, 2)]
)
def test_it_has_a_timeout_and_retries_only_where_no_policy_does(
    run, provider, monkeypatch, own, around, requests
):
    for variable, value in provider.environment.items():
        monkeypatch.setenv(variable, value)
    provider.script(then=Failure(500, retry_after=0.001))
    name = f"{provider.name}:{provider.model_name}"
    agent = make_tool_agent_subgraph(name, [look], retry_policy=own)
    run(with_recovery(agent, retry_policy=around, on_error="Sorry."), user("hi"))
    assert len(provider.requests) == requests
    headers = {key.lower(): value for key, value in provider.requests[0].headers.items()}
    assert float(headers["x-stainless-read-timeout"]) == 600
