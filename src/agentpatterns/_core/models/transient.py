"""Which errors are worth another attempt, and after how long.

Errors are recognised by their shape, so that no provider's SDK has to be installed.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from langchain_core.exceptions import ModelError
from langgraph.types import RetryPolicy

from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow, T, sleep
from agentpatterns._core.limits.stop import raise_if_stopped

_DEFAULT_RETRY_ON = RetryPolicy().retry_on
_TRANSIENT_STATUSES = frozenset({408, 409, 429, *range(500, 600)})

# Timeouts and broken connections that do not derive from the built-in errors of those names.
_TRANSIENT_CLASSES = frozenset(
    {
        "APIConnectionError",  # openai, anthropic
        "TimeoutException",  # httpx
        "NetworkError",
        "RemoteProtocolError",
        "Timeout",  # requests
        "ConnectionError",
        "ChunkedEncodingError",
        "ClientConnectionError",  # aiohttp
        "NodeTimeoutError",  # langgraph
    }
)

# An error in the middle of a stream comes with status 200, or none: only its body tells.
_TRANSIENT_CODES = frozenset(
    {
        "overloaded_error",
        "api_error",
        "rate_limit_error",
        "timeout_error",
        "server_error",
        "server_is_overloaded",
        "rate_limit_exceeded",
    }
)
_OUT_OF_CREDIT = "insufficient_quota"


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later."""
    codes = _error_codes(error)
    if _OUT_OF_CREDIT in codes or _OUT_OF_CREDIT in str(error):
        return False  # sent as a 429, though waiting does not help
    if isinstance(error, ModelError) and error.is_retryable:
        return True
    if isinstance(error, TimeoutError | ConnectionError):
        return True
    if any(cls.__name__ in _TRANSIENT_CLASSES for cls in type(error).__mro__):
        return True
    status = _status(error)
    if status is not None and status >= 400:
        return status in _TRANSIENT_STATUSES
    return not codes.isdisjoint(_TRANSIENT_CODES)


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked the client to wait, if it did."""
    headers = getattr(getattr(error, "response", error), "headers", None)
    if not isinstance(headers, Mapping):
        return None
    lowered = {str(name).lower(): str(value) for name, value in headers.items()}
    milliseconds = _number(lowered.get("retry-after-ms", ""))
    if milliseconds is not None:
        return milliseconds / 1000
    value = lowered.get("retry-after", "")
    seconds = _number(value)
    return _seconds_until(value) if seconds is None else seconds


def retry_delay(policy: RetryPolicy, error: BaseException, attempt: int) -> float | None:
    """The seconds to wait after attempt number `attempt` (from 1) failed, or `None` to give up."""
    if attempt >= policy.max_attempts or not isinstance(error, Exception):
        return None
    if not can_handle(error) or not _should_retry(policy, error):
        return None
    try:
        backoff = policy.initial_interval * policy.backoff_factor ** (attempt - 1)
    except OverflowError:
        backoff = policy.max_interval if policy.initial_interval else 0
    jitter = random.uniform(0, 1) if policy.jitter else 0  # as much as LangGraph adds
    return max(min(backoff, policy.max_interval) + jitter, retry_after(error) or 0)


def retrying(policy: RetryPolicy | None, attempt: Callable[[], Flow[T]]) -> Flow[T]:
    """Run `attempt()` until it succeeds or `policy` gives up. None starts after a stop."""
    failures = 0
    while True:
        raise_if_stopped()
        try:
            return (yield from attempt())
        except Exception as error:
            failures += 1
            delay = retry_delay(policy, error, failures) if policy else None
            if delay is None:
                raise
        yield from sleep(delay)


def _should_retry(policy: RetryPolicy, error: Exception) -> bool:
    retry_on = policy.retry_on
    if retry_on is _DEFAULT_RETRY_ON:
        return is_transient(error)  # LangGraph's default retries a 401 and skips a timeout
    if isinstance(retry_on, type):
        return isinstance(error, retry_on)
    if isinstance(retry_on, Sequence):
        return isinstance(error, tuple(retry_on))
    return bool(retry_on(error))


def _status(error: BaseException) -> int | None:
    for source in (error, getattr(error, "response", None)):
        status = getattr(source, "status_code", None)
        if isinstance(status, int):
            return status
    return None


def _error_codes(error: BaseException) -> set[str]:
    """The `code` and `type` in the error's body. Anthropic nests them under `error`."""
    body = getattr(error, "body", None)
    if not isinstance(body, Mapping):
        return set()
    details = body["error"] if isinstance(body.get("error"), Mapping) else body
    return {str(details.get("code")), str(details.get("type"))}


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _seconds_until(http_date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(http_date)
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return max(0.0, (moment - datetime.now(UTC)).total_seconds())
