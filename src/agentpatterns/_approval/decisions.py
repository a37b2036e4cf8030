"""Requests and decisions, in the shapes of LangChain's `HumanInTheLoopMiddleware`."""

import time
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Literal, NoReturn, NotRequired, TypeAlias, TypedDict

from agentpatterns._base.errors import AgentPatternsError, MisuseError
from agentpatterns._langgraph.pauses import mark_as_invalid_resume


class Approve(TypedDict):
    type: Literal["approve"]


class EditedAction(TypedDict):
    name: NotRequired[str]
    args: dict[str, Any]


class Edit(TypedDict):
    type: Literal["edit"]
    edited_action: EditedAction


class Reject(TypedDict):
    type: Literal["reject"]
    message: NotRequired[str | None]


class Respond(TypedDict):
    type: Literal["respond"]
    message: str


Decision: TypeAlias = Approve | Edit | Reject | Respond
"""A reviewer's answer to a request."""

CheckedDecision: TypeAlias = dict[str, Any]  # as recorded, so its type may also be `EXPIRED`

DECISION_TYPES = ("approve", "edit", "reject", "respond")
EXPIRED = "expired"  # the type of the decision that is recorded for a run resumed too late
CANCELLED = "cancelled"  # the type under which an outcome lists a request that a message cancelled

_LATEST = 253_402_214_400  # the last day that a datetime can hold


class StaleApprovalError(AgentPatternsError):
    """A decision changed nothing: its request is decided, expired, cancelled or unknown.

    A webhook handler can treat it as "already dealt with".
    """


class InvalidDecisionError(MisuseError, ValueError):
    """A decision is malformed. Nothing ran, and the request is open for a corrected one."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        mark_as_invalid_resume(self)


class Terms(TypedDict):
    """Which answers a request takes.

    Attributes:
        name: The name that an edit must give, if it gives one. None takes any.
        editable: The only keys that an edit may have. None takes any.
        expires_at: In seconds since the epoch.
    """

    allowed: list[str]
    name: str | None
    editable: list[str] | None
    expires_at: float | None


class Request(TypedDict):
    """What a person is asked about, fixed before the pause. `key` is its idempotency key.

    `code` is that of its gate's `GateIdentity`.
    """

    key: str
    tool_call_id: NotRequired[str]
    name: str
    code: NotRequired[list[str]]
    args: dict[str, Any]
    description: str
    terms: Terms


class Verdict(TypedDict):
    """A decision as recorded. `nonce` tells equal decisions apart, so that only one wins."""

    id: str
    decision: CheckedDecision
    by: Any
    at: str
    nonce: str


def new_verdict(request_id: str, decision: CheckedDecision, by: Any = None) -> Verdict:
    at = datetime.now(UTC).isoformat()
    return {"id": request_id, "decision": decision, "by": by, "at": at, "nonce": uuid.uuid4().hex}


def details_of(verdict: Verdict) -> dict[str, Any]:
    """The `approvals` detail of an outcome."""
    entry = {"id": verdict["id"], "type": verdict["decision"]["type"]}
    return {"approvals": [{**entry, "by": verdict["by"], "at": verdict["at"]}]}


def has_expired(terms: Mapping[str, Any]) -> bool:
    return terms["expires_at"] is not None and time.time() >= terms["expires_at"]


def as_iso(seconds: float) -> str:
    """Of one length, so that it sorts as text."""
    return datetime.fromtimestamp(min(seconds, _LATEST), UTC).isoformat(timespec="microseconds")


def lets_it_run(decision: CheckedDecision) -> bool:
    return decision["type"] in ("approve", "edit")


def is_decision(answer: object) -> bool:
    """Whether it is meant as one. It may still be malformed."""
    if not isinstance(answer, Mapping):
        return False
    return answer.get("type") in DECISION_TYPES or answer.keys() == {"decisions"}


def holds_decisions(answer: object) -> bool:
    """Whether it is meant as decisions by id. The ids may be wrong."""
    return isinstance(answer, Mapping) and any(map(is_decision, answer.values()))


def read_decision(answer: object, terms: Terms) -> CheckedDecision:
    """The decision that `answer` is, with nothing else in it. Nothing is guessed."""
    if isinstance(answer, Mapping) and "type" not in answer:
        batch = answer.get("decisions")
        answer = batch[0] if isinstance(batch, list | tuple) and len(batch) == 1 else answer
    if not isinstance(answer, Mapping) or answer.get("type") not in terms["allowed"]:
        expected = " or ".join(f'{{"type": "{kind}"}}' for kind in terms["allowed"])
        refuse(f"{answer!r:.100} is not a decision that this request takes. Send {expected}")
    kind, message = answer["type"], answer.get("message")
    if kind == "edit":
        return {"type": kind, "edited_action": _read_edit(answer.get("edited_action"), terms)}
    if kind == "approve" and (answer.get("edited_action") or answer.get("args")):
        refuse('An approval changes no arguments. To change them, send {"type": "edit"}')
    if kind == "approve" or (kind == "reject" and message is None):
        return {"type": kind}
    if not isinstance(message, str):
        refuse(f'The "message" of a decision to {kind} must be a str')
    return {"type": kind, "message": message}


def _read_edit(action: object, terms: Terms) -> dict[str, Any]:
    if not isinstance(action, Mapping) or not isinstance(action.get("args"), Mapping):
        refuse('An edit needs "edited_action": {"name": ..., "args": {...}}')
    name, editable = terms["name"], terms["editable"]
    if name is not None and action.get("name", name) != name:
        refuse(f'An edit cannot choose another action: its "name" must be {name!r}')
    if editable is not None and (others := [key for key in action["args"] if key not in editable]):
        refuse(f"An edit may change only {editable}, not {others!r:.100}")
    named = {"name": action["name"]} if "name" in action else {}
    return {**named, "args": dict(action["args"])}


def refuse(problem: str) -> NoReturn:
    raise InvalidDecisionError(f"{problem}. Nothing ran, and the request is still open.")


def refuse_unaddressed(request_id: str) -> NoReturn:
    refuse(
        "A decision without its request's id could be meant for another request of this thread. "
        f'Send Command(resume={{"{request_id}": decision}}), or use resolve_approval'
    )


def response_schema(request: Request, args_schema: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON schema from which a review UI builds its form, laid out as the middleware's is."""
    args = dict(args_schema)
    definitions = dict(args.pop("$defs", {}))
    fields: dict[str, dict[str, Any]] = {
        "approve": {},
        "edit": {"edited_action": {"$ref": "#/$defs/EditedAction"}},
        "reject": {"message": {"type": "string"}},
        "respond": {"message": {"type": "string"}},
    }
    allowed = request["terms"]["allowed"]
    if "edit" in allowed:
        title = args.get("title", "Arguments")
        definitions[title] = args
        action = {"name": _constant(request["name"]), "args": {"$ref": f"#/$defs/{title}"}}
        definitions["EditedAction"] = _object("EditedAction", action, list(action))
    titles = {kind: f"{kind.title()}Decision" for kind in allowed}
    for kind, title in titles.items():
        required = ["type", *(() if kind == "reject" else fields[kind])]
        definitions[title] = _object(title, {"type": _constant(kind), **fields[kind]}, required)
    if len(titles) == 1:
        return {**definitions.pop(titles[allowed[0]]), "$defs": definitions}
    references = {kind: f"#/$defs/{title}" for kind, title in titles.items()}
    return {
        "$defs": definitions,
        "discriminator": {"propertyName": "type", "mapping": references},
        "oneOf": [{"$ref": reference} for reference in references.values()],
    }


def _constant(value: str) -> dict[str, Any]:
    return {"const": value, "type": "string"}


def _object(title: str, properties: dict[str, Any], required: list[str]) -> dict[str, Any]:
    return {"title": title, "type": "object", "properties": properties, "required": required}
