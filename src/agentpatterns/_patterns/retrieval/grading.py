"""Judging what a search found: putting it in order, and deciding what is evidence."""

from collections.abc import Callable, Iterable, Sequence
from numbers import Real
from re import Match
from typing import Any, TypeAlias

from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.messages import AIMessage

from agentpatterns._base.flow import Flow, method
from agentpatterns._base.functions import UserFunction
from agentpatterns._base.scope import current_config
from agentpatterns._base.values import fields_of
from agentpatterns._core.limits.visibility import held
from agentpatterns._core.messages.replies import reply_text, unfinished
from agentpatterns._patterns.retrieval.passages import Hit, RetrieverError, best_first, read_hits
from agentpatterns._patterns.retrieval.prompts import says_yes

Grade: TypeAlias = Callable[..., Any]
Rerank: TypeAlias = Callable[..., Any] | BaseDocumentCompressor


def reranked(
    rerank: UserFunction | BaseDocumentCompressor, question: str, hits: Sequence[Hit]
) -> Flow[list[Hit]]:
    """The passages that `rerank` keeps, in its order. Each keeps the score that the search gave."""
    documents = [hit.document for hit in hits]
    with held():
        if isinstance(rerank, UserFunction):
            returned = yield from rerank(question, list(documents))
        else:
            callbacks = current_config().get("callbacks")
            returned = yield from method(
                rerank, "compress_documents", documents, question, callbacks=callbacks
            )
    if isinstance(returned, Iterable) and not isinstance(returned, str | Document):
        returned = list(returned)
        if len(returned) == len(documents) and all(isinstance(n, Real) for n in returned):
            returned = zip(documents, returned, strict=True)  # a cross-encoder's scores
    scores = {hit.text: hit.score for hit in hits}
    return [Hit(h.document, scores.get(h.text)) for h in best_first(read_hits("rerank", returned))]


def is_yes(verdict: object) -> bool:
    """Read what `grade` gave. An object is read by its fields, since `Verdict(False)` is true."""
    if (answer := _answer_in(verdict)) is None:
        raise RetrieverError(
            f"grade returned a {type(verdict).__name__} that is no clear yes or no. Return a bool, "
            "such as verdict.relevant or score > 0.5."
        )
    return answer


def _answer_in(verdict: Any) -> bool | None:
    if getattr(verdict, "shape", None) == ():  # numpy's and torch's single values
        verdict = verdict.item()
    if isinstance(verdict, AIMessage):
        return not unfinished(verdict) and says_yes(reply_text(verdict))
    if isinstance(verdict, str):
        return says_yes(verdict)
    if not verdict or isinstance(verdict, Match) or verdict == 1:
        return bool(verdict)
    values = list((fields_of(verdict) or {}).values())
    if len(values) == 1:
        return _answer_in(values[0])
    answers = {
        _answer_in(value)
        for value in values
        if isinstance(value, bool) or (isinstance(value, str) and value.lower() in ("yes", "no"))
    }
    return answers.pop() if len(answers) == 1 else None
