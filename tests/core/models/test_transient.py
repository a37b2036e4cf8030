"""Which errors `retry_policy` tries again, in the shapes that clients give them."""

from email.message import Message
from urllib.error import HTTPError, URLError

import httpx
import pytest
from langgraph.types import RetryPolicy

from agentpatterns import with_recovery
from tests.support import user


def http(status, **headers):
    request = httpx.Request("POST", "http://127.0.0.1")
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    response = httpx.Response(status, headers=headers, request=request)
    return httpx.HTTPStatusError("Failed.", request=request, response=response)


def caused(error, cause):
    error.__cause__ = cause
    return error


def with_fields(**fields):
    error = Exception("Failed.")
    vars(error).update(fields)
    return error


def from_urllib(status, retry_after):
    headers = Message()
    headers["Retry-After"] = retry_after
    return HTTPError("http://127.0.0.1", status, "Failed.", headers, None)


def own_cause():
    error = RuntimeError()
    return caused(error, error)


RETRY_INFO = {"error": {"details": [{"@type": "QuotaFailure"}, {"retryDelay": "2.5s"}]}}
THROTTLED = {"Error": {"Code": "ThrottlingException"}, "ResponseMetadata": {"HTTPStatusCode": 400}}


@pytest.mark.parametrize(
    ("error", "waited"),
    [
        (caused(RuntimeError(), http(429, retry_after="3")), [3]),
        (caused(RuntimeError(), http(401)), []),
        (caused(http(400), TimeoutError()), []),
        (own_cause(), []),
        (ExceptionGroup("", [http(503, retry_after="4"), TimeoutError()]), [4]),
        (ExceptionGroup("", [http(503), KeyError()]), []),
        (http(500, x_should_retry="false"), []),
        (http(400, x_should_retry="true"), [0]),
        (from_urllib(503, "5"), [5]),
        (from_urllib(404, "5"), []),
        (URLError(ConnectionRefusedError()), [0]),
        (with_fields(code=429, details=RETRY_INFO), [2.5]),
        (with_fields(response=THROTTLED), [0]),
        (ValueError({"code": 502, "message": "A gateway's error, in a 200."}), [0]),
        (ValueError("rate_limit_exceeded: Slow down."), [0]),
        (ValueError("Order 502 does not exist."), []),
    ],
)
def test_an_error_is_retried_if_waiting_may_help_and_for_as_long_as_it_asks(waits, error, waited):
    def step(state):
        raise error

    policy = RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)
    with pytest.raises(type(error)):
        with_recovery(step, retry_policy=policy).invoke(user("Hi"))
    assert waits == waited
