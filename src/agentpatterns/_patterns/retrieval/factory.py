"""`make_retrieval_branch`: its arguments, its graph and its bound."""

from collections.abc import Callable
from typing import Any, Unpack

from langchain_core.documents import BaseDocumentCompressor
from langchain_core.messages import SystemMessage
from langgraph.constants import END

from agentpatterns._base.bounds import Bound, calls, in_sequence, repeated
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.validation import require_count, require_instance, require_number
from agentpatterns._core.builder.graph import Context, Graph
from agentpatterns._core.builder.options import GraphOptions
from agentpatterns._core.builder.pattern import Pattern
from agentpatterns._core.models.chat import ChatModel, Model, as_chat_model, is_chat_model
from agentpatterns._core.models.tool_use import read_system_prompt
from agentpatterns._core.models.trimming import TrimHistory, require_trim_history, with_summaries
from agentpatterns._core.steps.kinds import Step
from agentpatterns._patterns.retrieval.branch import (
    DROPPED,
    ELIGIBLE,
    QUERIES,
    QUESTION,
    REJECTED,
    SOURCES,
    Branch,
)
from agentpatterns._patterns.retrieval.grading import Grade, Rerank
from agentpatterns._patterns.retrieval.search import Retriever, search_of


def make_retrieval_branch(
    model: Model | None,
    retriever: Retriever,
    *,
    system_prompt: str | SystemMessage | Callable[..., Any] | None = None,
    k: int = 4,
    filter: Any = None,
    min_score: float | None = None,
    rerank: Rerank | None = None,
    grade: Grade | Model | None = None,
    format_document: Callable[..., Any] | None = None,
    max_passage_chars: int = 20_000,
    max_searches: int = 2,
    require_citations: bool = False,
    on_abstain: Step = "I could not find that.",
    trim_history: TrimHistory | None = None,
    input_key: str = "messages",
    output_key: str = "messages",
    **options: Unpack[GraphOptions[Context]],
) -> Graph[Context]:
    """Search, keep what is evidence, and answer only from that; with no evidence, abstain.

    The search is not the model's choice: it always happens. `min_score` and `grade` judge each
    passage against the user's question, never against a rewritten query, so a question about
    blondies cannot be rewritten into an answer about brownies.

    After the first turn, the model first restates the message so that it stands alone, which is
    one more call. With `model=None`, a later message is searched alone, and then together with the
    previous question. A passage is quoted only if the words show that it is the one that is meant,
    so "any nuts?" gets the note that was being discussed, or none.

    The answer is checked before anyone sees it, so it is streamed whole, not token by token.

    Args:
        model: Writes the answer and rewrites queries. `None` quotes the best passage instead.
        retriever: A `VectorStore`, a `BaseRetriever`, or a function, sync or async, from a query
            to documents, strings or `(document, score)` pairs, best first. A store's
            `as_retriever(...)` keeps its own filter, threshold and `k`.
        system_prompt: Goes before the branch's own instructions for the answer. It may be a
            function of the state.
        k: The most passages kept from one search. A `BaseRetriever` may have a lower limit.
        filter: Restricts every search. It is what the store's search takes as `filter`, or a
            function of the state that gives that. For `InMemoryVectorStore`, it is a function that
            gives the predicate. A retriever function gets it by taking an argument named `filter`.
        min_score: Drops passages that score less, before `rerank` sees them. Higher always means
            more similar, whatever a store's metric. Any other retriever must return pairs or set
            `metadata["score"]`. What a rewritten query finds counts only if the question's own
            search, ten times `k` deep in a store, scored it as well.
        rerank: A function `(question, documents)` or a LangChain document compressor, which orders
            a search ten times as deep before `k` is applied. The function returns the documents
            to keep, best first, or a score for each document.
        grade: A function `(question, document) -> bool`, sync or async, or a model. It is asked
            about the passages side by side, and anything but a clear yes drops one. An object is
            read by its yes-or-no field.
        format_document: A function `document -> str` that gives the text which a model sees of a
            passage, for example to add its title. By default that is `page_content`.
        max_passage_chars: Where that text is cut.
        max_searches: The most searches in a turn. When one leaves nothing, the model rewrites the
            query, unless nothing reached `min_score`, as then no rewrite could pass.
        require_citations: Ask for citations such as `[1]`, and abstain if the answer has none.
            `[n]` is `sources[n - 1]`. An answer that cites a passage that it was not given is
            withheld either way. That a passage supports what cites it is not checked.
        on_abstain: The step that replies when there is no answer to publish.
        trim_history: A `Compact`, or a function that chooses what the model sees of earlier turns.
        input_key: The key that holds the question. Under any key but `messages`, text is read as
            it is, and anything else as JSON.
        output_key: The key for the answer. Any key but `messages` gets its text, or `None` if the
            branch abstains or fails, and no message is published.
        **options: See `GraphOptions`.

    Returns:
        A compiled graph. Its outcome has the details `queries` (those searched, in order) and
        `sources` (the documents kept; metadata that a checkpoint cannot hold becomes text). The
        reply has them too, as dicts in `response_metadata["sources"]`. If it abstains after
        dropping passages, `dropped` has the `id`, `score` and `dropped_by` of the best five.

        | status | reason | when |
        |---|---|---|
        | `ok` | | it answered |
        | `abstained` | `no_question` | the last user message has no text, or there is none |
        | `abstained` | `no_evidence` | no passage was kept, so no answer was asked for |
        | `abstained` | `not_in_notes` | the model said that they do not settle it, or nothing |
        | `abstained` | `unknown_citation`, `no_citation` | see `require_citations` |
        | `failed` | `cut_off`, `refused` | the answer was; `on_abstain` replies in its place |
        | `failed` | `too_long` | the user's message cannot fit in the model's window |

    Raises:
        ValueError: If a vector store has no `model`, `min_score` or `grade` to judge what it finds.
        TypeError: If the retriever cannot apply `filter`, or its scores cannot serve `min_score`.
        MisuseError: In a run, if a `filter` function gives `None` or an empty filter, a passage
            has no score for `min_score`, or `grade` gives something that is neither yes nor no.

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
    require_count("k", k)
    require_number("min_score", min_score)
    require_count("max_passage_chars", max_passage_chars)
    require_count("max_searches", max_searches)
    require_instance("require_citations", require_citations, bool, "True or False")
    require_trim_history(trim_history)
    search = search_of(retriever, filter, min_score)
    if search.always_finds and model is None and grade is None:
        raise ValueError(
            "A vector store returns its nearest passages however far away they are, so with "
            "model=None any question would get one quoted. Pass min_score, grade or a model."
        )
    branch = Branch(
        model=None if model is None else as_chat_model("model", model),
        retriever=search,
        system_prompt=read_system_prompt(system_prompt),
        k=min(k, search.own_k or k),
        rerank=_as_rerank(rerank),
        grade=_as_grade(grade),
        format_document=UserFunction.optional(
            "format_document", format_document, "document -> str"
        ),
        max_passage_chars=max_passage_chars,
        max_searches=max_searches,
        require_citations=require_citations,
        trim_history=trim_history,
    )

    pattern = Pattern("retrieval_branch", input_key=input_key, output_key=output_key, **options)
    pattern.needs.add("messages")
    pattern.gives.add("messages")
    pattern.declare(QUESTION, QUERIES, ELIGIBLE, REJECTED, SOURCES, DROPPED)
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


def _as_rerank(rerank: Rerank | None) -> BaseDocumentCompressor | UserFunction | None:
    if isinstance(rerank, BaseDocumentCompressor):
        return rerank
    return UserFunction.optional("rerank", rerank, "question, documents -> documents")


def _as_grade(grade: Any) -> ChatModel | UserFunction | None:
    if isinstance(grade, str) or is_chat_model(grade):
        return as_chat_model("grade", grade)
    return UserFunction.optional("grade", grade, "question, document -> bool; or else a chat model")


def _own_calls(branch: Branch) -> list[Bound]:
    parts = []
    searches = min(branch.max_searches, 2)
    if branch.model is not None:
        rewrites = branch.retriever.min_score is None or branch.grade is not None
        searches = branch.max_searches if rewrites else 1
        parts += [
            with_summaries(branch.trim_history, calls(1, "standalone question")),
            calls(searches - 1, "rewrites (max_searches - 1)"),
            with_summaries(branch.trim_history, calls(1, "answer")),
        ]
    if is_chat_model(branch.grade):
        parts.append(repeated(searches, calls(branch.k, "grades (k)"), "max_searches"))
    return parts
