"""`make_router`: its arguments, its graph and its bound."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias, Unpack

from langchain_core.embeddings import Embeddings
from langgraph.constants import END
from pydantic import BaseModel

from agentpatterns._base.bounds import any_of, in_sequence
from agentpatterns._base.functions import UserFunction
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.parallel import RESULTS
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.models.chat import Model
from agentpatterns._core.models.trimming import TrimHistory
from agentpatterns._core.steps.kinds import Step
from agentpatterns._core.steps.route import Route
from agentpatterns._patterns.router.cascade import Cascade
from agentpatterns._patterns.router.decision import FALLBACK
from agentpatterns._patterns.router.nodes import PLAN, Nodes
from agentpatterns._patterns.router.settings import Settings

AnyClassifier: TypeAlias = Model | Embeddings | Callable[..., Any] | None


def make_router(
    classifier: AnyClassifier | Sequence[AnyClassifier],
    routes: Mapping[str, Route],
    *,
    fallback: Step | Route,
    max_routes: int = 1,
    system_prompt: str | None = None,
    min_confidence: float | None = None,
    response_format: type[BaseModel] | None = None,
    decide: Callable[..., Any] | None = None,
    combine: Callable[..., Any] | None = None,
    on_error: Literal["raise", "fallback"] = "raise",
    trim_history: TrimHistory | None = None,
    input_key: str = "messages",
    output_key: str = "messages",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Send each message to the route that it belongs to, or to several at once.

    The routes' `when` rules run first. If any match, those routes are taken in order of
    declaration, and no classifier is called. Otherwise each classifier is asked until one is sure.
    Nothing is dropped in silence: a label beyond `max_routes`, or an intent that fits no route,
    also runs the fallback, once, after the routes.

    A route that runs alone replies for itself, and streams. Several run in parallel. Their tool
    records are kept, and their replies become one message in the order chosen, the fallback's last.
    Its citations are renumbered to match its `response_metadata["sources"]`. A key that two routes
    set needs a reducer, except `structured_response`, where the last one's stands.

    Each of several routes gets the message without the parts that went to the others. Words that no
    route claimed, such as "never mind", go to every route, and the whole text is in the message's
    `response_metadata["whole_message"]`. If a part points back, as "does it have nuts?" does, the
    route sees the words before it as an earlier user message.

    Args:
        classifier: One of these, or a list of them, cheapest first.

            - A chat model or `"provider:name"`. It is called once, for plain text, with a prompt
              made from `routes` and the recent conversation. A route that is only mentioned in
              prose is not taken, nor is one in a reply that was cut off.
            - An `Embeddings`, which needs `min_confidence`. The router learns from the routes'
              descriptions and examples, which are embedded once, on first use. A follow-up such as
              "and on Sundays?" is placed with the previous user message, and with `max_routes > 1`
              each clause is placed. Both go by English cues, and negation is not understood.
            - A `langchain_core.decisions` model. It gets one request.
            - A function `state -> label | labels | None`. `None` means unsure, and `"fallback"`
              chooses the fallback without asking further.
            - `None`, for rules only.
        routes: The routes by name. A name has no `:`, `|` or `/`, and is not `"fallback"`.
        fallback: The step for whatever no route takes. Give a `Route` instead to describe messages
            that look like a route's but belong here.
        max_routes: The most routes that one message may take.
        system_prompt: Added to the start of a classifier model's instructions.
        min_confidence: From 0 to 1. Below it, embeddings and decision models are unsure. For
            embeddings it is a cosine, and 0 means "always the nearest route". `evaluate_router`
            suggests a value.
        response_format: A Pydantic class that a chat model's reply is parsed into. The routes find
            the object in `structured_response`. A reply that does not parse counts as unsure.
        decide: `(parsed, state) -> label | labels | None`, to go with `response_format`.
        combine: `{route: reply} -> str`, in place of a blank line between the replies. It is not
            called when one step ran alone. The fallback's reply is under `"fallback"`.
        on_error: With `"fallback"`, a classifier or route that raises is logged, and the fallback
            answers in its place.
        trim_history: A `Compact`, or a function that chooses what a classifier sees of earlier
            turns. By default a model sees the text of the last six messages. Of a very long message
            it sees the two ends.
        input_key: The state key that holds the request: text, or any value that JSON can hold.
        output_key: The state key for the result. Unless it is `messages`, it gets the reply's text
            or the route's parsed object, or `None` if there is none, and no message is published.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its status is the one that all that ran share, else `partial`. The
        fallback counts as `fallback`, or as `failed` where it stands in for an error. Details:
        `routes`, the names run, and `decided_by`: `"rule"`, `"model"`, `"embeddings"`,
        `"decisions"`, `"function"`, `"open_form"` if a form awaited an answer, or `None` if
        nothing could tell. If embeddings were asked, `scores` has the best three routes, with the
        cosine of each.

    Example:
        >>> from agentpatterns.testing import ScriptedChatModel
        >>> router = make_router(
        ...     ScriptedChatModel(["hours", "orders, hours"]),
        ...     {
        ...         "orders": Route("It is on its way.", "Where an order is"),
        ...         "hours": Route("We open at 7.", "Opening hours"),
        ...     },
        ...     fallback="A teammate will reply.",
        ...     max_routes=2,
        ... )
        >>> router.invoke({"messages": "When do you open?"})["outcome"]
        {'status': 'ok', 'reason': None, 'routes': ['hours'], 'decided_by': 'model'}
        >>> both = router.invoke({"messages": "Where is my cake, and when do you open?"})
        >>> both["messages"][-1].text.splitlines()
        ['It is on its way.', '', 'We open at 7.']
    """
    fallback = fallback if isinstance(fallback, Route) else Route(fallback)
    settings = Settings(
        routes=dict(routes) if isinstance(routes, Mapping) else routes,
        fallback=fallback,
        max_routes=max_routes,
        system_prompt=system_prompt,
        min_confidence=min_confidence,
        response_format=response_format,
        decide=UserFunction.optional("decide", decide, "parsed, state -> route name or names"),
        on_error=on_error,
        trim_history=trim_history,
    )
    cascade = Cascade(classifier, settings)
    nodes = Nodes(cascade, UserFunction.optional("combine", combine, "{route: reply} -> str"))
    falls_back_too = on_error == "fallback" or any(c.finds_leftovers for c in cascade.classifiers)

    pattern = Pattern("router", input_key=input_key, output_key=output_key, **options)
    if any(classifier.reads_messages for classifier in cascade.classifiers):
        pattern.needs.add("messages")
    if input_key == "messages":
        pattern.gives.add("outcomes")  # a parent may want only to know the route
    pattern.declare(PLAN, RESULTS)
    if response_format:
        pattern.parses(response_format, is_reply=False)
    pattern.node(nodes.entry, nodes.classify, to=[*nodes.of_route.values(), FALLBACK])
    branches = [
        pattern.step(
            node,
            routes[name].step,
            partial(nodes.route, name),
            to=[nodes.after_route, END] if falls_back_too or max_routes > 1 else [END],
            argument=f"routes[{name!r}].step",
        )
        for name, node in nodes.of_route.items()
    ]
    if max_routes > 1:
        pattern.node(nodes.after_route, nodes.join, to=[FALLBACK, END])
    last_resort = pattern.step(FALLBACK, fallback.step, nodes.fallback)

    chosen = any_of(*(branch.bound for branch in branches), at_most=max_routes)
    steps = (in_sequence if falls_back_too else any_of)(chosen, last_resort.bound)
    bound = in_sequence(cascade.bound.at(nodes.entry), steps)
    return pattern.compile(bound=bound, supersteps=4, handle=cascade)
