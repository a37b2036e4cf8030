"""The nodes: question -> search -> answer, by way of rewrite when a search leaves nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable

from agentpatterns._core.flow import Flow, call
from agentpatterns._core.outcome import Status, outcome
from agentpatterns._core.turn import Next, Turn
from agentpatterns._core.voice import held
from agentpatterns._models.chat import ChatModel, TrimHistory, ask, trimmed
from agentpatterns._models.history import conversation_text, last_user_message, split_turn
from agentpatterns._models.replies import reply_text, unfinished
from agentpatterns._patterns.retrieval import follow_up, prompts
from agentpatterns._patterns.retrieval.reading import read_query, reason_to_withhold, says_yes
from agentpatterns._patterns.retrieval.search import Retriever, search, search_above

Grade: TypeAlias = Callable[[str, Document], Any]

QUESTION = "_question"  # what passages are judged against
QUERIES = "_queries"  # those searched, and last of all the one to search next
ELIGIBLE = "_eligible"  # texts that reached min_score for the question
REJECTED = "_rejected"  # texts that grade dropped
SOURCES = "_sources"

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

    def question(self, turn: Turn) -> Flow[Next]:
        question = _latest_message(turn)
        if not question:
            return _give_up(turn, "no_question")
        if self.model is not None and (earlier := follow_up.earlier_questions(turn.messages)):
            question = yield from self._standalone(self.model, turn, question, earlier)
        turn.write(QUESTION, {"text": question})
        turn.write(QUERIES, [question])
        return "search"

    def search(self, turn: Turn) -> Flow[Next]:
        found = yield from self._candidates(turn)
        may_search_again = len(turn[QUERIES]) < self.max_searches
        if self.model is None and (earlier := follow_up.earlier_questions(turn.messages)):
            return (yield from self._follow_up(turn, found, earlier, may_search_again))
        if (yield from self._keep_evidence(turn, found)):
            return "answer"
        could_pass = self.min_score is None or found or turn[ELIGIBLE]
        if self.model is not None and may_search_again and could_pass:
            return "rewrite"
        return _give_up(turn, "no_evidence")

    def rewrite(self, turn: Turn) -> Flow[Next]:
        assert self.model is not None  # the node exists only with a model
        request = prompts.rewrite_request(_question(turn), turn[QUERIES])
        query = yield from _ask_for_query(self.model, request, _question(turn))
        if query is None:
            return _give_up(turn, "no_evidence")
        turn.write(QUERIES, [*turn[QUERIES], query])
        return "search"

    def answer(self, turn: Turn) -> Flow[Next]:
        passages = [source.page_content for source in turn[SOURCES]]
        if self.model is None:
            return _finish(turn, AIMessage(passages[0]))
        history = yield from trimmed(self.trim_history, turn.messages)
        request = prompts.answer_request(
            history, turn[SOURCES], system=self.system_prompt, cite=self.require_citations
        )
        # Not streamed: its very last token may be what rules the whole answer out.
        reply = yield from ask(self.model, request)
        if reason := unfinished(reply):
            return _give_up(turn, reason, "failed")
        text = reply_text(reply)
        if fault := reason_to_withhold(text, passages, require_citations=self.require_citations):
            return _give_up(turn, fault)
        facts = reply.model_dump(include={"response_metadata", "usage_metadata"})
        return _finish(turn, AIMessage(text, **facts))

    def _standalone(
        self, model: ChatModel, turn: Turn, message: str, earlier: Sequence[str]
    ) -> Flow[str]:
        shown, _ = split_turn((yield from trimmed(self.trim_history, turn.messages)))
        context = conversation_text(shown, max_messages=_CONTEXT_MESSAGES, max_chars=_CONTEXT_CHARS)
        if not context:
            return message
        request = prompts.standalone_request(context, message)
        if standalone := (yield from _ask_for_query(model, request, message)):
            return standalone
        return follow_up.in_context(message, earlier) if follow_up.points_back(message) else message

    def _candidates(self, turn: Turn) -> Flow[list[Document]]:
        """The best `k` passages for the latest query that reach `min_score` for the question."""
        query = turn[QUERIES][-1]
        if self.min_score is None:
            found = yield from search(self.retriever, query, self.k)
        elif query != _question(turn):
            found = yield from search(self.retriever, query, self.k)
            found = [document for document in found if document.page_content in turn[ELIGIBLE]]
        elif self.model is None or self.grade is None:
            found = yield from search_above(self.retriever, query, self.k, self.min_score)
        else:
            depth = self.k * SCORING_DEPTH
            found = yield from search_above(self.retriever, query, depth, self.min_score)
            turn.write(ELIGIBLE, [document.page_content for document in found])
        return found[: self.k]

    def _follow_up(
        self, turn: Turn, found: list[Document], earlier: Sequence[str], may_search_again: bool
    ) -> Flow[Next]:
        """With no model, a later message is searched alone, then with the previous question."""
        message = _latest_message(turn)
        is_alone = len(turn[QUERIES]) == 1
        if not is_alone:
            found = [doc for doc in found if follow_up.is_about(message, doc.page_content)]
        elif may_search_again and follow_up.points_back(message):
            found = []  # alone, "does it have eggs?" matches any passage on eggs
        if (yield from self._keep_evidence(turn, found)):
            return "answer"
        if not (is_alone and may_search_again):
            return _give_up(turn, "no_evidence")
        question = follow_up.in_context(message, earlier)
        turn.write(QUESTION, {"text": question})
        turn.write(QUERIES, [message, question])
        turn.reset(REJECTED)
        return "search"

    def _keep_evidence(self, turn: Turn, found: Sequence[Document]) -> Flow[bool]:
        """Make sources of the passages that pass `grade`, and say if there are any."""
        kept, rejected = [], list(turn[REJECTED])
        for document in found:
            if document.page_content in rejected:
                continue
            if (yield from self._is_evidence(_question(turn), document)):
                kept.append(document)
            else:
                rejected.append(document.page_content)
        turn.write(*((SOURCES, kept) if kept else (REJECTED, rejected)))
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


def _question(turn: Turn) -> str:
    question: str = turn[QUESTION]["text"]
    return question


def _latest_message(turn: Turn) -> str:
    message = last_user_message(turn.messages)
    return message.text.strip() if message else ""


def _ask_for_query(model: ChatModel, request: list[BaseMessage], question: str) -> Flow[str | None]:
    reply = yield from ask(model, request)
    return None if unfinished(reply) else read_query(reply_text(reply), question)


def _details(turn: Turn) -> dict[str, Any]:
    return {"queries": list(turn[QUERIES]), "sources": list(turn[SOURCES])}


def _finish(turn: Turn, reply: AIMessage) -> Next:
    turn.publish([reply])
    return outcome("ok", **_details(turn))


def _give_up(turn: Turn, reason: str, status: Status = "abstained") -> Next:
    return turn.close_with("on_abstain", outcome(status, reason, **_details(turn)))
