"""The nodes: question -> search -> answer, by way of rewrite when a search leaves nothing."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage

from agentpatterns._base.flow import Flow, in_parallel
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.outcome import Status, amended, outcome
from agentpatterns._core.builder.fitting import send_fitted
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.cuts import Material
from agentpatterns._core.messages.history import conversation_text, split_turn
from agentpatterns._core.messages.reading import author_of, text_of
from agentpatterns._core.messages.replies import reply_text, unfinished
from agentpatterns._core.models.chat import ChatModel, ask
from agentpatterns._core.models.tool_use import as_system_message
from agentpatterns._core.models.trimming import TrimHistory, trimmed
from agentpatterns._core.steps.route import user_text
from agentpatterns._core.steps.spec import Var
from agentpatterns._patterns.retrieval import prompts
from agentpatterns._patterns.retrieval.follow_up import FollowUp, points_back
from agentpatterns._patterns.retrieval.grading import is_yes, reranked
from agentpatterns._patterns.retrieval.passages import Hit, RetrieverError, storable
from agentpatterns._patterns.retrieval.prompts import read_query, reason_to_withhold
from agentpatterns._patterns.retrieval.search import Search

Dropped: TypeAlias = dict[str, Any]

QUESTION = Var[Any]("_question", None)  # what passages are judged against
QUERIES = Var[list[str]]("_queries", [])  # those searched, and last of all the one to search next
ELIGIBLE = Var[list[str]]("_eligible", [])  # texts that reached min_score for the question
REJECTED = Var[list[str]]("_rejected", [])  # passages that grade dropped, by their identity
SOURCES = Var[list[Document]]("_sources", [])
DROPPED = Var[list[Dropped]]("_dropped", [])

_DEEP = 10  # times k: to rerank, or to score what a rewrite may bring up
_MOST_DROPPED = 5
_GRADES_AT_ONCE = 16
_CONTEXT_MESSAGES = 10
_CONTEXT_CHARS = 6000
_CUT = "\n(The rest of this note was cut.)"


class _Sieve:
    """The hits of one search that are still in the running, and why the others are not."""

    def __init__(self, hits: Iterable[Hit]) -> None:
        self.hits = list(hits)
        self.dropped: list[Dropped] = []

    def keep(self, dropped_by: str, passes: Callable[[Hit], object]) -> None:
        verdicts = [(hit, passes(hit)) for hit in self.hits]
        self.hits = [hit for hit, passed in verdicts if passed]
        # What got further is the nearer miss, so it goes first.
        self.dropped[:0] = [
            {"id": _id_of(hit.document), "score": hit.score, "dropped_by": dropped_by}
            for hit, passed in verdicts
            if not passed
        ]


@dataclass(frozen=True, kw_only=True)
class Branch:
    """The arguments of `make_retrieval_branch`, checked, and the bodies of its nodes."""

    model: ChatModel | None
    retriever: Search
    system_prompt: str | SystemMessage | UserFunction | None
    k: int
    rerank: UserFunction | BaseDocumentCompressor | None
    grade: ChatModel | UserFunction | None
    format_document: UserFunction | None
    max_passage_chars: int
    max_searches: int
    require_citations: bool
    trim_history: TrimHistory | None

    def question(self, ctx: NodeContext) -> Flow[Next]:
        question = user_text(ctx)
        if not question:
            return _give_up(ctx, "no_question")
        earlier = (m for m in split_turn(ctx.messages)[0] if author_of(m) == "user")
        if self.model is not None and any(text_of(message).strip() for message in earlier):
            yield from self.retriever.filter_for(ctx.view)  # a bad one is to cost no call
            question = yield from self._standalone(self.model, ctx, question)
        ctx[QUESTION] = {"text": question}
        ctx[QUERIES] = [question]
        return "search"

    def search(self, ctx: NodeContext) -> Flow[Next]:
        sieve = yield from self._candidates(ctx)
        could_pass = self.retriever.min_score is None or sieve.hits or ctx[ELIGIBLE]
        is_first = len(ctx[QUERIES]) == 1
        follow_up = None if self.model else FollowUp.of(user_text(ctx), ctx.messages)
        if self.rerank is not None and sieve.hits:
            ordered = yield from reranked(self.rerank, _question(ctx), sieve.hits)
            texts = {hit.text for hit in ordered}
            sieve.keep("rerank", lambda hit: hit.text in texts)
            sieve.hits = ordered
        del sieve.hits[self.k :]
        if follow_up is not None:
            is_meant = follow_up.asks_about if is_first else follow_up.goes_on_about
            sieve.keep("follow_up", lambda hit: is_meant(hit.document))
        rejected = yield from self._rejected(ctx, sieve.hits)
        sieve.keep("grade", lambda hit: self._identity(hit) not in rejected)

        earlier = [entry for entry in ctx[DROPPED] if entry not in sieve.dropped]
        if dropped := [*earlier, *sieve.dropped][:_MOST_DROPPED]:
            ctx[DROPPED] = dropped
        if sieve.hits:
            ctx[SOURCES] = [storable(hit.document) for hit in sieve.hits]
            return "answer"
        if len(ctx[QUERIES]) < self.max_searches:
            if follow_up is not None and is_first:
                ctx[QUESTION] = {"text": follow_up.in_context}
                ctx[QUERIES] = [follow_up.message, follow_up.in_context]
                return "search"
            if self.model is not None and could_pass:
                ctx[REJECTED] = rejected
                return "rewrite"
        return _give_up(ctx, "no_evidence", dropped=dropped)

    def rewrite(self, ctx: NodeContext) -> Flow[Next]:
        assert self.model is not None  # the node exists only with a model
        request = prompts.rewrite_request(_question(ctx), ctx[QUERIES])
        query = yield from self._ask_for_query(
            self.model, Material([], lambda _: request), _question(ctx)
        )
        if query is None:
            return _give_up(ctx, "no_evidence")
        ctx[QUERIES] = [*ctx[QUERIES], query]
        return "search"

    def answer(self, ctx: NodeContext) -> Flow[Next]:
        if self.model is None:
            return self._finish(ctx, AIMessage(ctx[SOURCES][0].page_content))
        passages = []
        for source in ctx[SOURCES]:
            passages.append((yield from self._shown(source)))
        system = self.system_prompt
        if isinstance(system, UserFunction):
            with held():
                system = yield from system(ctx.view())
        history = yield from trimmed(self.trim_history, ctx.messages)
        build = partial(
            prompts.answer_request,
            as_system_message(system),
            passages=passages,
            model=self.model,
            cite=self.require_citations,
        )
        # Not streamed: its very last token may be what rules the whole answer out.
        send = partial(ask, self.model)
        reply = yield from send_fitted(send, Material(history, build), self.trim_history)
        if reason := unfinished(reply):
            return _give_up(ctx, reason, "failed")
        text = reply_text(reply)
        if fault := reason_to_withhold(text, passages, require_citations=self.require_citations):
            return _give_up(ctx, fault)
        facts = reply.model_dump(include={"response_metadata", "usage_metadata"})
        facts["response_metadata"].pop("output_version", None)  # which promises blocks
        return self._finish(ctx, AIMessage(text, **facts))

    def _finish(self, ctx: NodeContext, reply: AIMessage) -> Next:
        # As dicts, which is what a checkpoint makes of documents inside a message.
        reply.response_metadata["sources"] = [
            {"id": s.id, "page_content": self._cut(s.page_content), "metadata": s.metadata}
            for s in ctx[SOURCES]
        ]
        ctx.publish([reply])
        return outcome("ok", **_details(ctx))

    def _standalone(self, model: ChatModel, ctx: NodeContext, message: str) -> Flow[str]:
        def context(history: list[BaseMessage]) -> str:
            shown, _ = split_turn(history)
            return conversation_text(
                shown, max_messages=_CONTEXT_MESSAGES, max_chars=_CONTEXT_CHARS
            )

        history = yield from trimmed(self.trim_history, ctx.messages)
        if not (whole := context(history)):
            return message

        def build(kept: list[BaseMessage]) -> list[BaseMessage]:
            return prompts.standalone_request(whole if kept is history else context(kept), message)

        if standalone := (yield from self._ask_for_query(model, Material(history, build), message)):
            return standalone
        follow_up = FollowUp.of(message, ctx.messages)
        return follow_up.in_context if follow_up and points_back(message) else message

    def _ask_for_query(
        self, model: ChatModel, material: Material, question: str
    ) -> Flow[str | None]:
        reply = yield from send_fitted(partial(ask, model), material, self.trim_history)
        return None if unfinished(reply) else read_query(reply_text(reply), question)

    def _candidates(self, ctx: NodeContext) -> Flow[_Sieve]:
        """The distinct passages for the latest query that reach `min_score` for the question."""
        query, min_score = ctx[QUERIES][-1], self.retriever.min_score
        may_rewrite = min_score is not None and self.model is not None and self.grade is not None
        is_deep = self.rerank is not None or (may_rewrite and query == _question(ctx))
        filter = yield from self.retriever.filter_for(ctx.view)
        found = yield from self.retriever.find(query, self.k * (_DEEP if is_deep else 1), filter)
        distinct: dict[str, Hit] = {}
        for hit in found:
            distinct.setdefault(self._identity(hit), hit)
        sieve = _Sieve(distinct.values())
        if min_score is not None and query != _question(ctx):
            sieve.keep("min_score", lambda hit: hit.text in ctx[ELIGIBLE])
        elif min_score is not None:
            sieve.keep("min_score", lambda hit: hit.score is not None and hit.score >= min_score)
            if may_rewrite:
                ctx[ELIGIBLE] = [hit.text for hit in sieve.hits]
        return sieve

    def _identity(self, hit: Hit) -> str:
        """Passages with one text are one, unless a user's function may tell them apart."""
        if not (self.format_document or self.rerank or isinstance(self.grade, UserFunction)):
            return hit.text
        metadata = {k: v for k, v in hit.document.metadata.items() if k not in ("score", "_id")}
        return f"{hit.text}\n{metadata}" if metadata else hit.text

    def _rejected(self, ctx: NodeContext, hits: Sequence[Hit]) -> Flow[list[str]]:
        """The identities of the passages that `grade` has dropped for this question."""
        new = [hit for hit in hits if self._identity(hit) not in ctx[REJECTED]]
        if self.grade is None or not new:
            return ctx[REJECTED]
        grades = [self._is_evidence(self.grade, _question(ctx), hit.document) for hit in new]
        limit = min(len(new), ctx.config.get("max_concurrency") or _GRADES_AT_ONCE)
        verdicts = yield from in_parallel(grades, limit=limit)
        failed = (hit for hit, passed in zip(new, verdicts, strict=True) if not passed)
        return [*ctx[REJECTED], *map(self._identity, failed)]

    def _is_evidence(
        self, grade: ChatModel | UserFunction, question: str, document: Document
    ) -> Flow[bool]:
        if isinstance(grade, UserFunction):
            with held():
                return is_yes((yield from grade(question, document)))
        passage = yield from self._shown(document)
        material = Material([], lambda _: prompts.grade_request(question, passage))
        return is_yes((yield from send_fitted(partial(ask, grade), material)))

    def _shown(self, document: Document) -> Flow[str]:
        """The text that a model sees of a passage."""
        if self.format_document is None:
            return self._cut(document.page_content)
        with held():
            text = yield from self.format_document(document)
        if not isinstance(text, str):
            raise RetrieverError(f"format_document must return a str, not a {type(text).__name__}.")
        return self._cut(text)

    def _cut(self, text: str) -> str:
        return text[: self.max_passage_chars] + _CUT if len(text) > self.max_passage_chars else text


def _question(ctx: NodeContext) -> str:
    question: str = ctx[QUESTION]["text"]
    return question


def _id_of(document: Document) -> str | None:
    id = document.id or document.metadata.get("_id")  # Qdrant's place for it
    return None if id is None else str(id)


def _details(ctx: NodeContext) -> dict[str, Any]:
    return {"queries": list(ctx[QUERIES]), "sources": list(ctx[SOURCES])}


def _give_up(
    ctx: NodeContext, reason: str, status: Status = "abstained", dropped: Sequence[Dropped] = ()
) -> Next:
    ending = outcome(status, reason, **_details(ctx))
    if status == "abstained" and (dropped := dropped or ctx[DROPPED]):
        ending = amended(ending, dropped=list(dropped))
    return ctx.close_with("on_abstain", ending)
