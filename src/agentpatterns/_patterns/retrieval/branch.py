"""The nodes: question -> search -> answer, by way of rewrite when a search leaves nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable

from agentpatterns._base.flow import Flow, call
from agentpatterns._base.outcome import Status, outcome
from agentpatterns._core.builder.node import Next, NodeContext
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.history import conversation_text, last_user_message, split_turn
from agentpatterns._core.messages.replies import reply_text, unfinished
from agentpatterns._core.models.chat import ChatModel, TrimHistory, ask, trimmed
from agentpatterns._core.steps.spec import Var
from agentpatterns._patterns.retrieval import follow_up, prompts
from agentpatterns._patterns.retrieval.prompts import read_query, reason_to_withhold, says_yes
from agentpatterns._patterns.retrieval.search import Retriever, search, search_above

Grade: TypeAlias = Callable[[str, Document], Any]

QUESTION = Var[Any]("_question", None)  # what passages are judged against
QUERIES = Var[list[str]]("_queries", [])  # those searched, and last of all the one to search next
ELIGIBLE = Var[list[str]]("_eligible", [])  # texts that reached min_score for the question
REJECTED = Var[list[str]]("_rejected", [])  # texts that grade dropped
SOURCES = Var[list[Document]]("_sources", [])

# How many times k to score against the question, when a rewrite may bring up other passages.
SCORING_DEPTH = 10
_CONTEXT_MESSAGES = 10
_CONTEXT_CHARS = 6000


@dataclass(frozen=True, kw_only=True)
class Branch:
    """The arguments of `make_retrieval_branch`, checked, and the bodies of its nodes."""

    model: ChatModel | None
    retriever: Retriever
    system_prompt: str | None
    k: int
    min_score: float | None
    grade: ChatModel | Grade | None
    max_searches: int
    require_citations: bool
    trim_history: TrimHistory | None

    def question(self, ctx: NodeContext) -> Flow[Next]:
        question = _latest_message(ctx)
        if not question:
            return _give_up(ctx, "no_question")
        if self.model is not None and (earlier := follow_up.earlier_questions(ctx.messages)):
            question = yield from self._standalone(self.model, ctx, question, earlier)
        ctx[QUESTION] = {"text": question}
        ctx[QUERIES] = [question]
        return "search"

    def search(self, ctx: NodeContext) -> Flow[Next]:
        found = yield from self._candidates(ctx)
        may_search_again = len(ctx[QUERIES]) < self.max_searches
        if self.model is None and (earlier := follow_up.earlier_questions(ctx.messages)):
            return (yield from self._follow_up(ctx, found, earlier, may_search_again))
        if (yield from self._keep_evidence(ctx, found)):
            return "answer"
        could_pass = self.min_score is None or found or ctx[ELIGIBLE]
        if self.model is not None and may_search_again and could_pass:
            return "rewrite"
        return _give_up(ctx, "no_evidence")

    def rewrite(self, ctx: NodeContext) -> Flow[Next]:
        assert self.model is not None  # the node exists only with a model
        request = prompts.rewrite_request(_question(ctx), ctx[QUERIES])
        query = yield from _ask_for_query(self.model, request, _question(ctx))
        if query is None:
            return _give_up(ctx, "no_evidence")
        ctx[QUERIES] = [*ctx[QUERIES], query]
        return "search"

    def answer(self, ctx: NodeContext) -> Flow[Next]:
        passages = [source.page_content for source in ctx[SOURCES]]
        if self.model is None:
            return _finish(ctx, AIMessage(passages[0]))
        history = yield from trimmed(self.trim_history, ctx.messages)
        request = prompts.answer_request(
            history, ctx[SOURCES], system=self.system_prompt, cite=self.require_citations
        )
        # Not streamed: its very last token may be what rules the whole answer out.
        reply = yield from ask(self.model, request)
        if reason := unfinished(reply):
            return _give_up(ctx, reason, "failed")
        text = reply_text(reply)
        if fault := reason_to_withhold(text, passages, require_citations=self.require_citations):
            return _give_up(ctx, fault)
        facts = reply.model_dump(include={"response_metadata", "usage_metadata"})
        return _finish(ctx, AIMessage(text, **facts))

    def _standalone(
        self, model: ChatModel, ctx: NodeContext, message: str, earlier: Sequence[str]
    ) -> Flow[str]:
        shown, _ = split_turn((yield from trimmed(self.trim_history, ctx.messages)))
        context = conversation_text(shown, max_messages=_CONTEXT_MESSAGES, max_chars=_CONTEXT_CHARS)
        if not context:
            return message
        request = prompts.standalone_request(context, message)
        if standalone := (yield from _ask_for_query(model, request, message)):
            return standalone
        return follow_up.in_context(message, earlier) if follow_up.points_back(message) else message

    def _candidates(self, ctx: NodeContext) -> Flow[list[Document]]:
        """The best `k` passages for the latest query that reach `min_score` for the question."""
        query = ctx[QUERIES][-1]
        if self.min_score is None:
            found = yield from search(self.retriever, query, self.k)
        elif query != _question(ctx):
            found = yield from search(self.retriever, query, self.k)
            found = [document for document in found if document.page_content in ctx[ELIGIBLE]]
        elif self.model is None or self.grade is None:
            found = yield from search_above(self.retriever, query, self.k, self.min_score)
        else:
            depth = self.k * SCORING_DEPTH
            found = yield from search_above(self.retriever, query, depth, self.min_score)
            ctx[ELIGIBLE] = [document.page_content for document in found]
        return found[: self.k]

    def _follow_up(
        self,
        ctx: NodeContext,
        found: list[Document],
        earlier: Sequence[str],
        may_search_again: bool,
    ) -> Flow[Next]:
        """With no model, a later message is searched alone, then with the previous question."""
        message = _latest_message(ctx)
        is_alone = len(ctx[QUERIES]) == 1
        if not is_alone:
            found = [doc for doc in found if follow_up.is_about(message, doc.page_content)]
        elif may_search_again and follow_up.points_back(message):
            found = []  # alone, "does it have eggs?" matches any passage on eggs
        if (yield from self._keep_evidence(ctx, found)):
            return "answer"
        if not (is_alone and may_search_again):
            return _give_up(ctx, "no_evidence")
        question = follow_up.in_context(message, earlier)
        ctx[QUESTION] = {"text": question}
        ctx[QUERIES] = [message, question]
        ctx.reset(REJECTED)
        return "search"

    def _keep_evidence(self, ctx: NodeContext, found: Sequence[Document]) -> Flow[bool]:
        """Make sources of the passages that pass `grade`, and say if there are any."""
        kept, rejected = [], list(ctx[REJECTED])
        for document in found:
            if document.page_content in rejected:
                continue
            if (yield from self._is_evidence(_question(ctx), document)):
                kept.append(document)
            else:
                rejected.append(document.page_content)
        if kept:
            ctx[SOURCES] = kept
        else:
            ctx[REJECTED] = rejected
        return bool(kept)

    def _is_evidence(self, question: str, document: Document) -> Flow[bool]:
        if self.grade is None:
            return True
        if isinstance(self.grade, Runnable):
            reply = yield from ask(self.grade, prompts.grade_request(question, document))
            return not unfinished(reply) and says_yes(reply_text(reply))
        with held():
            verdict = yield from call(self.grade, question, document)
        return says_yes(verdict) if isinstance(verdict, str) else bool(verdict)


def _question(ctx: NodeContext) -> str:
    question: str = ctx[QUESTION]["text"]
    return question


def _latest_message(ctx: NodeContext) -> str:
    message = last_user_message(ctx.messages)
    return message.text.strip() if message else ""


def _ask_for_query(model: ChatModel, request: list[BaseMessage], question: str) -> Flow[str | None]:
    reply = yield from ask(model, request)
    return None if unfinished(reply) else read_query(reply_text(reply), question)


def _details(ctx: NodeContext) -> dict[str, Any]:
    return {"queries": list(ctx[QUERIES]), "sources": list(ctx[SOURCES])}


def _finish(ctx: NodeContext, reply: AIMessage) -> Next:
    ctx.publish([reply])
    return outcome("ok", **_details(ctx))


def _give_up(ctx: NodeContext, reason: str, status: Status = "abstained") -> Next:
    return ctx.close_with("on_abstain", outcome(status, reason, **_details(ctx)))
