"""`make_retrieval_branch`: its arguments, its graph and its bound."""

from typing import Any, Unpack

from langgraph.constants import END

from agentpatterns._base.bounds import Bound, calls, in_sequence, repeated
from agentpatterns._base.validation import (
    require_count,
    require_function,
    require_instance,
    require_number,
)
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.pattern import GraphOptions, Pattern
from agentpatterns._core.models.chat import (
    ChatModel,
    Model,
    TrimHistory,
    as_chat_model,
    is_chat_model,
    require_trim_history,
)
from agentpatterns._core.steps.kinds import Step
from agentpatterns._patterns.retrieval.branch import (
    ELIGIBLE,
    QUERIES,
    QUESTION,
    REJECTED,
    SOURCES,
    Branch,
    Grade,
)
from agentpatterns._patterns.retrieval.search import Retriever, require_retriever


def make_retrieval_branch(
    model: Model | None,
    retriever: Retriever,
    *,
    system_prompt: str | None = None,
    k: int = 4,
    min_score: float | None = None,
    grade: Grade | Model | None = None,
    max_searches: int = 2,
    require_citations: bool = False,
    on_abstain: Step = "I could not find that.",
    trim_history: TrimHistory | None = None,
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Search, keep what is evidence, and answer only from that; with no evidence, abstain.

    The search is not the model's choice: it always happens. `min_score` and `grade` judge each
    passage against the user's question, never against a rewritten query, so a question about
    blondies cannot be rewritten into an answer about brownies. Set at least one of them: a vector
    store returns its nearest passages however far away they are.

    After the first turn, the model first restates the message so that it stands alone, which is
    one more call. With `model=None`, the message is searched alone, and then with the previous
    question if that found nothing or if its subject is a pronoun ("does it have eggs?"). What the
    second search finds must name what the message names. These are rules of thumb for English:
    they take "is it raining?" for a follow-up, and "does the recipe have eggs?" for none.

    The answer is checked before anyone sees it, so it is streamed whole, not token by token.

    Args:
        model: Writes the answer and rewrites queries. `None` quotes the best passage instead.
        retriever: A `BaseRetriever`, a `VectorStore`, or a function, sync or async, from a query
            to documents or strings, best first.
        system_prompt: Goes before the branch's own instructions for the answer.
        k: The most passages taken from one search. A `BaseRetriever` also has a limit of its own.
        min_score: Drops passages that score less. Higher is always better: a `VectorStore` is
            asked for relevance scores, never distances (`InMemoryVectorStore` gives cosines), and
            any other retriever must set `metadata["score"]`. What a rewritten query finds counts
            only if the question's own search, ten times `k` deep in a store, scored it as well.
        grade: A function `(question, document) -> bool`, sync or async, or a model, which is asked
            about each passage in turn. Anything but a clear yes drops the passage.
        max_searches: The most searches in a turn. When one leaves nothing, the model rewrites the
            query, unless nothing reached `min_score`, as then no rewrite could pass.
        require_citations: Ask for citations such as `[1]`, and abstain if the answer has none.
            `[n]` is `sources[n - 1]`. An answer that cites a passage that it was not given is
            withheld either way. That a passage supports what cites it is not checked.
        on_abstain: The step that replies when there is no answer to publish.
        trim_history: Chooses what the model sees of earlier turns.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the details `queries` (those searched, in order) and
        `sources` (the documents kept; metadata that a checkpoint cannot hold becomes text).

        | status | reason | when |
        |---|---|---|
        | `ok` | | it answered |
        | `abstained` | `no_question` | the last user message has no text, or there is none |
        | `abstained` | `no_evidence` | no passage was kept, so no answer was asked for |
        | `abstained` | `not_in_notes` | the model said that they do not settle it, or nothing |
        | `abstained` | `unknown_citation`, `no_citation` | see `require_citations` |
        | `failed` | `cut_off`, `refused` | the answer was; `on_abstain` replies in its place |

    Raises:
        AgentPatternsError: In a run, if the retriever returns neither documents nor strings, or
            gives no scores for `min_score`.

    Example:
        >>> notes = {"brownie": "Brownies: walnuts, eggs.", "scone": "Scones: butter, milk."}
        >>> def look_up(query):
        ...     return [note for name, note in notes.items() if name in query.lower()]
        >>> allergy = make_retrieval_branch(None, look_up, on_abstain="Please call the shop.")
        >>> allergy.invoke({"messages": "What is in a brownie?"})["messages"][-1].text
        'Brownies: walnuts, eggs.'
        >>> result = allergy.invoke({"messages": "What is in a blondie?"})
        >>> result["messages"][-1].text, result["outcome"]["status"]
        ('Please call the shop.', 'abstained')
    """
    require_retriever(retriever)
    require_instance("system_prompt", system_prompt, str | None, "a str or None")
    require_count("k", k)
    require_number("min_score", min_score)
    require_count("max_searches", max_searches)
    require_instance("require_citations", require_citations, bool, "True or False")
    require_trim_history(trim_history)
    branch = Branch(
        model=None if model is None else as_chat_model("model", model),
        retriever=retriever,
        system_prompt=system_prompt,
        k=k,
        min_score=min_score,
        grade=_as_grade(grade),
        max_searches=max_searches,
        require_citations=require_citations,
        trim_history=trim_history,
    )

    pattern = Pattern("retrieval_branch", **options)
    pattern.declare(QUESTION, QUERIES, ELIGIBLE, REJECTED, SOURCES)
    again = "search" if model is None else "rewrite"
    pattern.node("question", branch.question, to=["search", "on_abstain"])
    pattern.node("search", branch.search, to=["answer", again, "on_abstain"])
    if model is not None:
        pattern.node("rewrite", branch.rewrite, to=["search", "on_abstain"])
    pattern.node("answer", branch.answer, to=[END] if model is None else [END, "on_abstain"])
    closing = pattern.closing("on_abstain", on_abstain)
    return pattern.compile(
        bound=in_sequence(*_own_calls(branch), closing.bound), supersteps=2 * max_searches + 2
    )


def _as_grade(grade: Any) -> ChatModel | Grade | None:
    if isinstance(grade, str) or is_chat_model(grade):
        return as_chat_model("grade", grade)
    require_function("grade", grade, "question, document -> bool; or else a chat model")
    return grade  # type: ignore[no-any-return]


def _own_calls(branch: Branch) -> list[Bound]:
    parts = []
    searches = min(branch.max_searches, 2)
    if branch.model is not None:
        rewrites = branch.min_score is None or branch.grade is not None
        searches = branch.max_searches if rewrites else 1
        parts += [
            calls(1, "standalone question"),
            calls(searches - 1, "rewrites (max_searches - 1)"),
            calls(1, "answer"),
        ]
    if is_chat_model(branch.grade):
        parts.append(repeated(searches, calls(branch.k, "grades (k)"), "max_searches"))
    return parts
