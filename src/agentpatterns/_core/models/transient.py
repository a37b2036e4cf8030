"""Which errors are worth another attempt, and after how long.

Errors are recognised by their shape, so that no provider's SDK has to be installed.
"""

import math
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from itertools import chain

from langchain_core.exceptions import ContextOverflowError, ModelError, ModelRateLimitError
from langgraph.types import RetryPolicy

from agentpatterns._base.errors import can_handle
from agentpatterns._base.flow import Flow, T, sleep
from agentpatterns._core.limits.stop import raise_if_stopped
from agentpatterns._core.models.clients import retried_by

_DEFAULT_RETRY_ON = RetryPolicy().retry_on
_TRANSIENT_STATUSES = frozenset({408, 409, 429, *range(500, 600)})

_STATUS_PATHS = (
    "status_code",
    "response.status_code",
    "status",  # urllib, aiohttp
    "code",  # Google
    "response.ResponseMetadata.HTTPStatusCode",  # botocore
)

# Timeouts and broken connections. Few clients derive theirs from the built-in errors.
_TRANSIENT_CLASSES = frozenset(
    {
        "TimeoutError",
        "ConnectionError",
        "APIConnectionError",  # openai, anthropic
        "TimeoutException",  # httpx
        "NetworkError",
        "RemoteProtocolError",
        "Timeout",  # requests
        "ChunkedEncodingError",
        "IncompleteRead",  # urllib3, and so a stream of botocore's
        "ConnectionClosedError",  # botocore
        "ClientConnectionError",  # aiohttp
        "ClientPayloadError",
        "NodeTimeoutError",  # langgraph
    }
)

# An error in the middle of a stream comes with status 200, or none: only its body tells.
_RATE_LIMIT_CODES = frozenset({"rate_limit_error", "rate_limit_exceeded", "throttlingexception"})
_TRANSIENT_CODES = frozenset(
    {
        "overloaded_error",  # Anthropic
        "api_error",
        "timeout_error",
        "server_error",  # OpenAI
        "server_is_overloaded",
        "internalserverexception",  # Bedrock
        "modelstreamerrorexception",
        "serviceunavailableexception",
    }
)
_OUT_OF_CREDIT = "insufficient_quota"
# For the clients and the servers, such as Ollama and vLLM, whose overflow LangChain does not name.
_OVERFLOW = re.compile(
    r"(exceed|maximum|(longer|greater) than)[^.]{0,80}context[ _](length|window|size|limit)"
    r"|context_length_exceeded|(prompt|input) (is )?too long|maximum prompt length"
    r"|input token count[^.]{0,40}(exceeds|only supports)|reduce the length of the messages",
    re.IGNORECASE,
)


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later.

    Clients wrap each other's errors, so the outermost one that says either way decides.
    """
    for link in _causes(error):
        if isinstance(link, BaseExceptionGroup):
            return all(map(is_transient, link.exceptions))
        if (verdict := _verdict(link)) is not None:
            return verdict
    return False


def is_rate_limit(error: BaseException) -> bool:
    """Whether the provider asks for fewer requests, and not for money."""
    return is_transient(error) and any(
        isinstance(link, ModelRateLimitError)
        or _status(link) == 429
        or not _RATE_LIMIT_CODES.isdisjoint(_codes(link))
        for link in _causes(error)
    )


def is_overflow(error: BaseException) -> bool:
    """Whether the provider refused a request as too large for it."""
    return not is_rate_limit(error) and any(
        isinstance(link, ContextOverflowError)
        or _status(link) == 413
        or _OVERFLOW.search(str(link))
        for link in _causes(error)
    )


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked the client to wait, if it did."""
    waits = (wait for link in _causes(error) for wait in _waits(link) if wait is not None)
    return next(waits, None)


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
            with retried_by(policy):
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


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it was raised from or that it groups."""
    waiting: list[object] = [error]
    seen: set[int] = set()
    while waiting:
        link = waiting.pop()
        if isinstance(link, BaseException) and id(link) not in seen:
            seen.add(id(link))
            yield link
            waiting.append(link.__cause__ or getattr(link, "reason", None))  # urllib's is a reason
            if isinstance(link, BaseExceptionGroup):
                waiting.extend(link.exceptions)


def _verdict(error: BaseException) -> bool | None:
    codes = _codes(error)
    if _OUT_OF_CREDIT in codes or _OUT_OF_CREDIT in str(error):
        return False  # sent as a 429, though waiting does not help
    if (hint := _headers(error).get("x-should-retry")) in ("true", "false"):
        return hint == "true"
    if isinstance(error, ModelError) and error.is_retryable:
        return True
    if any(cls.__name__ in _TRANSIENT_CLASSES for cls in type(error).__mro__):
        return True
    if not _RATE_LIMIT_CODES.isdisjoint(codes):  # AWS may send these as a 400
        return True
    if status := _status(error):
        return status in _TRANSIENT_STATUSES
    return None if _TRANSIENT_CODES.isdisjoint(codes) else True


def _status(error: BaseException) -> int | None:
    """The HTTP status of the failure. A gateway may give it in the body of a 200."""
    found = chain((_at(error, path) for path in _STATUS_PATHS), _in_body(error, "code"))
    return next((n for n in found if isinstance(n, int) and 400 <= n < 600), None)


def _codes(error: BaseException) -> set[str]:
    found = [*_in_body(error, "code"), *_in_body(error, "type"), _at(error, "response.Error.Code")]
    found.append(str(error).partition(":")[0])  # all that is left of an error in OpenAI's stream
    return {code.lower() for code in found if isinstance(code, str)}


def _in_body(error: BaseException, field: str) -> list[object]:
    """A field of the provider's account of the error, from each place where a client keeps that."""
    bodies = [_at(error, path) for path in ("body.error", "body", "details.error", "error")]
    return [_at(body, field) for body in (*bodies, *error.args[:1])]


def _headers(error: BaseException) -> dict[str, str]:
    for path in ("response.headers", "headers", "response.ResponseMetadata.HTTPHeaders"):
        if isinstance(headers := _at(error, path), Mapping | Message):
            return {str(name).lower(): str(value) for name, value in headers.items()}
    return {}


def _waits(error: BaseException) -> Iterator[float | None]:
    headers = _headers(error)
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        yield milliseconds / 1000
    yield _number(headers.get("retry-after", ""))
    yield _seconds_until(headers.get("retry-after", ""))
    for details in _in_body(error, "details"):  # Google's RetryInfo, such as "37s"
        for detail in details if isinstance(details, list) else ():
            yield _number(str(_at(detail, "retryDelay")).removesuffix("s"))


def _at(value: object, path: str) -> object:
    """What is at a dotted path of attributes or keys, or `None`."""
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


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
