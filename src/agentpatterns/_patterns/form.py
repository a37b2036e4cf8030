"""Collecting the fields of a Pydantic class over several turns."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import EnumType
from functools import cached_property
from typing import Any, Literal, Unpack, get_args, get_origin

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import Runnable
from langgraph.constants import END
from pydantic import (
    AliasChoices,
    BaseModel,
    Field,
    Secret,
    SecretBytes,
    SecretStr,
    ValidationError,
    create_model,
)
from pydantic_core import to_jsonable_python

from agentpatterns.authoring import (
    Context,
    Flow,
    Graph,
    GraphOptions,
    Next,
    NodeContext,
    Pattern,
    Step,
    Var,
    outcome,
    parse_reply,
)

_READINGS = 2  # a reply that cannot be read is explained to the model once

_INSTRUCTIONS = """\
You are filling in a form from what the user says. This JSON Schema describes the form:
{schema}

These values are known already:
{known}

Reply with only a JSON object of the fields that the user's last message gives or corrects, even \
if a value breaks the schema's limits. Leave out every other field, and never guess. If the \
message gives none, reply {{}}."""


def make_form(
    extract: Runnable[Any, Any] | str | Callable[..., Any],
    schema: type[BaseModel],
    *,
    then: Step,
    max_questions: int = 5,
    on_exhausted: Step = "Sorry, I could not get all the details. Let us start again.",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Ask the user for the fields of `schema`, turn by turn, and run `then` once they are valid.

    The form keeps its fields from turn to turn wherever it is nested, as long as the outermost
    graph has a checkpointer. Later values replace earlier ones. An invalid value is asked for
    again, with the reason, and the valid ones are kept. The form is empty again after `then` has
    run, and when it is exhausted.

    Args:
        extract: A chat model or `"provider:name"`, which is shown the form's last question and
            the user's message. Or a function `state -> dict` of the fields that the user gave.
            A key that is no field raises `ValueError`.
        schema: A Pydantic class. The `description` of a field is the question that asks for it.
        then: The step that runs with the finished object in `structured_response`. If it runs
            again for that object, after a crash or an error, it has the same `idempotency_key()`.
        max_questions: The most replies that ask for something before the form gives up. If the
            class has more required fields than that, a reply asks for several.
        on_exhausted: Replies when the form gives up.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph.

        | status | reason | when |
        |---|---|---|
        | `pending` | `needs_input` | it asked a question; the detail `missing` lists the fields |
        | that of `then` | that of `then` | the object was valid |
        | `exhausted` | `max_questions` | it was still not valid after the last question |
        | `failed` | `unreadable` | nothing is missing, but the model's replies could not be read |

    Example:
        >>> from langgraph.checkpoint.memory import InMemorySaver
        >>> from pydantic import BaseModel, Field
        >>> from agentpatterns.testing import ScriptedChatModel
        >>> class Booking(BaseModel):
        ...     guests: int = Field(description="For how many?")
        ...     name: str = Field(description="In whose name?")
        >>> form = make_form(
        ...     ScriptedChatModel(['{"guests": 4}', '{"name": "Asha"}']),
        ...     Booking,
        ...     then=lambda state: f"Booked: {state['structured_response']}",
        ...     checkpointer=InMemorySaver(),
        ... )
        >>> thread = {"configurable": {"thread_id": "1"}}
        >>> form.invoke({"messages": "A table for four."}, thread)["messages"][-1].text
        'In whose name?'
        >>> form.invoke({"messages": "Asha."}, thread)["messages"][-1].text
        "Booked: guests=4 name='Asha'"
    """
    if not (isinstance(schema, type) and issubclass(schema, BaseModel) and schema.model_fields):
        raise TypeError(f"schema must be a Pydantic class that has fields, not {schema!r}.")
    if then is None:
        raise TypeError("then must be a step, such as a function of the state or a fixed reply.")
    pattern = Pattern("form", **options)
    pattern.parses(schema)
    is_function = callable(extract) and not isinstance(extract, Runnable)
    form = _Form(
        model=None if is_function else pattern.model("extract", extract),
        function=pattern.function("extract", extract, "state -> dict") if is_function else None,
        fields=_Fields(schema),
        max_questions=pattern.count("max_questions", max_questions),
        # Named after the class, so that two forms which one function calls do not share them.
        given=pattern.var(f"fields_of_{schema.__name__}", dict[str, Any](), lasts=True),
        questions=pattern.var("questions", list[str](), lasts=True),
        key=pattern.var("order_key", "", lasts=True),
        emptied=pattern.var("emptied", dict[str, list[Any]](), lasts=True),
    )
    pattern.needs.update([] if is_function else ["messages"])
    model_calls = 0 if is_function else _READINGS
    pattern.node("fill", form.fill, to=["then", "on_exhausted", END], model_calls=model_calls)
    pattern.node("then", form.finish, step=then)
    pattern.closing("on_exhausted", on_exhausted)
    return pattern.compile()


class _Fields:
    """What the form needs to know of its class. Values are JSON data, under the fields' names.

    Attributes:
        lenient: A class that has the same fields, and takes any value or none for each.
    """

    def __init__(self, schema: type[BaseModel]) -> None:
        self.schema = schema
        self._keys = {name: _key_of(schema, name) for name in schema.model_fields}
        optional: dict[str, Any] = {
            name: (Any, Field(None, validation_alias=AliasChoices(key, name)))
            for name, key in self._keys.items()
        }
        self.lenient: type[BaseModel] = create_model(schema.__name__, **optional)
        self.required = [name for name, field in schema.model_fields.items() if field.is_required()]

    @cached_property
    def described(self) -> str:
        return json.dumps(self.schema.model_json_schema(), ensure_ascii=False)

    def read(self, returned: object) -> BaseModel:
        """A function's result as a `lenient` object. Unlike a model, it may name only fields."""
        values = to_jsonable_python(_revealed(returned))
        said = self.lenient.model_validate(values)
        if unknown := sorted(values.keys() - {*self._keys, *self._keys.values()}):
            raise ValueError(
                f"extract returned {unknown[0]!r}, which is no field of {self.schema.__name__}. "
                f"Choose from {list(self._keys)}."
            )
        return said

    def as_json(self, values: Mapping[str, Any]) -> str:
        return json.dumps({self._keys[n]: value for n, value in values.items()}, ensure_ascii=False)

    def check(self, values: Mapping[str, Any]) -> tuple[BaseModel | None, dict[str | None, str]]:
        """The object, or else a question for each bad field. That for the whole is under None."""
        try:
            return self.schema.model_validate_json(self.as_json(values)), {}
        except ValidationError as error:
            problems = error.errors()
        names = {key: name for name, key in self._keys.items()}
        questions: dict[str | None, str] = {}
        for problem in problems:
            key, *inside = problem["loc"] or [None]
            name = names.get(str(key))
            reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
            where = "".join(f"{part}: " for part in inside if problem["type"] == "missing")
            reason = f"{where}{reason}. " if name is None or name in values else ""
            questions.setdefault(name, reason + self._question(name))
        return None, questions

    def amended(self, name: str, known: dict[str, Any], said: dict[str, Any]) -> dict[str, Any]:
        """A nested object that is valid by itself replaces the known one. A part adds to it."""
        return _merged(known, said) if name in self.check({name: said})[1] else said

    def _question(self, name: str | None) -> str:
        if name is None:
            return "What would you like to change?"
        field = self.schema.model_fields[name]
        return field.description or f"What is the {name.replace('_', ' ')}?"


def _revealed(value: Any) -> Any:
    """`value` with the contents of its secrets, which Pydantic would write as asterisks."""
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return value.get_secret_value()
    if isinstance(value, BaseModel):
        plain = _revealed(dumped := value.model_dump(by_alias=True))
        return value if plain == dumped else plain  # it may have serializers for JSON alone
    if isinstance(value, Mapping):
        return {key: _revealed(each) for key, each in value.items()}
    return list(map(_revealed, value)) if isinstance(value, list | tuple | set) else value


def _merged(known: Any, said: Any) -> Any:
    if isinstance(known, dict) and isinstance(said, dict):
        return {**known, **{key: _merged(known.get(key), value) for key, value in said.items()}}
    return known if said in (None, "") and known is not None else said


def _key_of(schema: type[BaseModel], name: str) -> str:
    alias = schema.model_fields[name].validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _choices_of(annotation: Any) -> list[Any]:
    """The values that the `Literal`s and enums in a type allow."""
    if isinstance(annotation, EnumType):
        return list(map(to_jsonable_python, annotation))
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in _choices_of(inner)]


def _spelled(value: Any, choices: list[Any]) -> Any:
    """`value` as the class spells it, if it is one of `choices` in another case or spacing."""
    if isinstance(value, list):
        return [_spelled(each, choices) for each in value]
    if not isinstance(value, str):
        return value
    alike = [c for c in choices if isinstance(c, str) and _words(c) == _words(value)]
    return alike[0] if len(alike) == 1 else value.strip()


def _words(text: str) -> list[str]:
    return re.sub(r"_|\b-\b", " ", text).casefold().split()


@dataclass(frozen=True)
class _Form:
    """The bodies of the nodes.

    Attributes:
        given: The values that the user has given, valid or not.
        questions: The replies that have asked for the others.
        key: The idempotency key of `then`, from the time that the values are valid.
        emptied: What those three held before the last run emptied them, by that run's key.
    """

    model: Runnable[Any, Any] | None
    function: Callable[..., Any] | None
    fields: _Fields
    max_questions: int
    given: Var[dict[str, Any]]
    questions: Var[list[str]]
    key: Var[str]
    emptied: Var[dict[str, list[Any]]]

    def fill(self, ctx: NodeContext) -> Flow[Next]:
        if emptied := ctx[self.emptied]:
            ctx[self.emptied] = {}
            if before := emptied.get(ctx.new_key()):  # a later step failed, and this is the retry
                ctx[self.given], ctx[self.questions], ctx[self.key] = before
        known = {n: v for n, v in ctx[self.given].items() if n in self.fields.schema.model_fields}
        said = yield from self._extract(ctx, known)
        ctx[self.given] = values = self._updated(known, said) if said else known
        finished, questions = self.fields.check(values)
        if finished is None:
            return self._ask(ctx, questions)
        if said is None:  # the message may have corrected something
            return ctx.close_with("on_exhausted", outcome("failed", "unreadable"))
        ctx.write("structured_response", finished)
        if values != known or not ctx[self.key]:
            ctx[self.key] = ctx.new_key(values)
        return "then"

    def finish(self, ctx: NodeContext) -> Flow[Next]:
        result = yield from ctx.run(idempotency_key=ctx[self.key])
        ctx.keep(result)
        if result.outcome.get("reason") != "needs_input":  # or `then` has questions of its own
            self._empty(ctx)
        return result.ending()

    def _extract(self, ctx: NodeContext, known: Mapping[str, Any]) -> Flow[BaseModel | None]:
        """What the user's message gives, as a `lenient` object. None if that cannot be read."""
        if self.function is not None:
            said = yield from ctx.call(self.function, ctx.state)
            return self.fields.read(said or {})
        assert self.model is not None
        instructions = _INSTRUCTIONS.format(
            schema=self.fields.described,
            known=self.fields.as_json(known),
        )
        # Earlier messages are left out: they may hold the fields of a form that is finished.
        messages: list[BaseMessage] = [AIMessage(text) for text in ctx[self.questions][-1:]]
        messages += [ctx.user_message] if ctx.user_message else []
        for _ in range(_READINGS):
            reply = yield from ctx.ask(self.model, instructions, messages)
            read, problems = parse_reply(self.fields.lenient, reply)
            if read is not None:
                return read
            messages += [reply, HumanMessage("\n".join(["That reply cannot be used:", *problems]))]
        return None

    def _updated(self, known: Mapping[str, Any], said: BaseModel) -> dict[str, Any]:
        """An empty value says nothing, except that it withdraws an invalid one."""
        values = dict(known)
        for name in said.model_fields_set:
            choices = _choices_of(self.fields.schema.model_fields[name].annotation)
            value = _spelled(getattr(said, name), choices)
            if isinstance(value, dict) and isinstance(known.get(name), dict):
                values[name] = self.fields.amended(name, known[name], value)
            elif value not in (None, ""):
                values[name] = value
            elif name in known and name in self.fields.check(known)[1]:
                del values[name]
        return values

    def _ask(self, ctx: NodeContext, questions: Mapping[str | None, str]) -> Next:
        missing = [name for name in self.fields.schema.model_fields if name in questions]
        left = self.max_questions - len(ctx[self.questions])
        if left <= 0:
            self._empty(ctx)
            ending = outcome("exhausted", "max_questions", missing=missing)
            return ctx.close_with("on_exhausted", ending)
        is_long = len(self.fields.required) > self.max_questions
        at_once = math.ceil(len(questions) / left) if is_long else 1
        invalid_first = sorted(questions, key=lambda name: name not in ctx[self.given])
        question = " ".join(questions[name] for name in invalid_first[:at_once])
        ctx[self.questions] += [question]
        ctx.say(question)
        return outcome("pending", "needs_input", missing=missing)

    def _empty(self, ctx: NodeContext) -> None:
        ctx[self.emptied] = {ctx.new_key(): [ctx[self.given], ctx[self.questions], ctx[self.key]]}
        ctx[self.given], ctx[self.questions], ctx[self.key] = {}, [], ""
