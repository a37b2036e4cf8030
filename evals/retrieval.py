"""The retrieval branch on SQuAD 2.0, beside a plain search of the same index."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Any, TypeVar

import torch
from langchain_core.documents import Document
from langchain_core.vectorstores import InMemoryVectorStore
from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BatchEncoding,
)

from agentpatterns import make_retrieval_branch
from docs.tooling.results import write_results
from evals import follow_ups
from evals.data import Data, Question, Squad
from examples.bakery.embeddings import LocalEmbeddings

K = 4
MIN_SCORE = 0.35
SEED = 0
GRADED_SAMPLE = 100
SECOND_TURN_SAMPLE = 300
READER = "deepset/tinyroberta-squad2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

T = TypeVar("T")
Search = Callable[[Sequence[str]], list[str]]
"""From a user's messages to the passages kept for the last of them."""
Grade = Callable[[str, Document], bool]


class CachedEmbeddings(LocalEmbeddings):
    """Each question is searched by several contestants."""

    def __init__(self) -> None:
        super().__init__(threads=1)
        self.embed_query = cache(self.embed_query)


def index(squad: Squad) -> InMemoryVectorStore:
    return InMemoryVectorStore.from_texts(squad.passages, CachedEmbeddings())


def sample(population: list[T], size: int) -> list[T]:
    return random.Random(SEED).sample(population, min(size, len(population)))


def plain_search(store: InMemoryVectorStore) -> Search:
    """By hand. For the sake of follow-ups, an empty search is repeated with the whole chat."""

    def above_threshold(query: str) -> list[str]:
        scored = store.similarity_search_with_score(query, K)
        return [document.page_content for document, score in scored if score >= MIN_SCORE]

    return lambda messages: above_threshold(messages[-1]) or above_threshold(" ".join(messages))


def branch_search(store: InMemoryVectorStore, grade: Grade | None = None) -> Search:
    branch = make_retrieval_branch(None, store, k=K, min_score=MIN_SCORE, grade=grade)

    @cache
    def history(*messages: str) -> list[Any]:
        return play(messages)["messages"] if messages else []

    def play(messages: Sequence[str]) -> dict[str, Any]:
        return branch.invoke({"messages": [*history(*messages[:-1]), messages[-1]]})

    return lambda messages: [doc.page_content for doc in play(messages)["outcome"]["sources"]]


def local_grade(name: str, model_class: Any, keeps: Callable[[BatchEncoding, Any], Any]) -> Grade:
    """Have a model read the question beside the passage. `keeps` judges its input and output."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), model_class.from_pretrained(name)

    @torch.inference_mode()
    def grade(question: str, document: Document) -> bool:
        pair = tokenizer(question, document.page_content, truncation=True, return_tensors="pt")
        return bool(keeps(pair, model(**pair)))

    return grade


def prefers_a_span(pair: BatchEncoding, output: Any) -> torch.Tensor:
    """Whether an extractive reader rates some span of the passage above "no answer"."""
    spans = output.start_logits[0, :, None] + output.end_logits[0, None, :]
    in_passage = torch.tensor([part == 1 for part in pair.sequence_ids()])
    allowed = (in_passage[:, None] & in_passage[None, :]).triu()
    return spans[allowed].max() > spans[0, 0]


def is_likely_relevant(pair: BatchEncoding, output: Any) -> torch.Tensor:
    return output.logits[0, 0] > 0


def score(
    search: Search, to_find: list[Question], to_refuse: list[Question]
) -> tuple[float, float]:
    """The share of `to_find` whose passage is kept, and of `to_refuse` for which none is."""
    return (
        fmean(q.passage in search([*q.earlier, q.text]) for q in to_find),
        fmean(not search([*q.earlier, q.text]) for q in to_refuse),
    )


def compare(
    searches: dict[str, Search], to_find: list[Question], to_refuse: list[Question], refused: str
) -> tuple[dict[str, tuple[float, float]], str]:
    """The scores of each search, and a table of them."""
    scores = {name: score(search, to_find, to_refuse) for name, search in searches.items()}
    heading = (
        f"| | Keeps the right passage ({len(to_find)} questions) "
        f"| Abstains on {refused} ({len(to_refuse)}) |\n|---|--:|--:|\n"
    )
    rows = (f"| {name} | {kept:.1%} | {none:.1%} |" for name, (kept, none) in scores.items())
    return scores, heading + "\n".join(rows)


def as_second_turns(questions: list[Question], first_turns: Iterable[Question]) -> list[Question]:
    choose, openers = random.Random(SEED).choice, [question.text for question in first_turns]
    chosen = sample(questions, SECOND_TURN_SAMPLE)
    return [Question(question.text, question.passage, (choose(openers),)) for question in chosen]


def word_lists(store: InMemoryVectorStore, new_questions: list[Question]) -> str:
    """A table of what each English word list is worth, found by leaving it out."""
    menu = InMemoryVectorStore.from_texts(follow_ups.NOTES, store.embeddings)
    on_menu, on_squad = branch_search(menu), branch_search(store)

    def row(name: str, on_menu: Search, on_squad: Search) -> str:
        quoted = [(on_menu(turns)[:1], meant) for turns, meant in follow_ups.CONVERSATIONS]
        right = fmean(got == [meant] for got, meant in quoted if meant)
        wrong = fmean(got not in ([], [meant]) for got, meant in quoted)
        kept = fmean(q.passage in on_squad([*q.earlier, q.text]) for q in new_questions)
        return f"| {name} | {right:.1%} | {wrong:.1%} | {kept:.1%} |"

    rows = [
        row("Plain search", plain_search(menu), plain_search(store)),
        row("Retrieval branch", on_menu, on_squad),
    ]
    for name in follow_ups.WORD_LISTS:
        with follow_ups.without(name):
            rows.append(row(f"without {name}", on_menu, on_squad))
    answerable = sum(bool(meant) for _, meant in follow_ups.CONVERSATIONS)
    heading = (
        f"| | Quotes the right note ({answerable}) "
        f"| Quotes another item's ({len(follow_ups.CONVERSATIONS)}) "
        f"| Keeps a new SQuAD question's passage ({len(new_questions)}) |\n|---|--:|--:|--:|\n"
    )
    return heading + "\n".join(rows)


REPORT = """\
SQuAD 2.0 (Rajpurkar, Jia and Liang, 2018; CC BY-SA 4.0): {articles} articles,
with the {passages} paragraphs of the first, the third and so on indexed by all-MiniLM-L6-v2.
The branch runs with `model=None`, `k={k}` and `min_score={min_score}`. Samples are seeded.

**A first question.** With only a threshold, the branch keeps what a plain search keeps.

{first}

**A new question after an unrelated one.** The plain search serves follow-ups in the usual way: if
the message alone finds nothing, it adds the previous question, and so finds that one's passage.
The branch's rules for follow-ups were tuned on the development set's first eight articles, so
on those this is no held-out test.

{second}

**Follow-ups, and the English word lists.** The conversations in `evals/follow_ups.py` ask about one
item of a menu and then go on, in English, Spanish or German. They are model-written and
model-labelled, along with the rules, so they show what each list does and are no held-out test.

{lists}

**What a threshold cannot catch.** SQuAD's unanswerable questions are about an indexed passage, so
they score as well as those that it answers. Only reading the passage tells them apart.

{graded}

The reranker is `{reranker}`, trained on MS MARCO and not on SQuAD, and keeps
a passage at a logit above 0. The reader is `{reader}`, and keeps a passage if
it prefers a span to no answer. It was trained on SQuAD 2.0's training set, which has the same
style of question, so expect less of it on your data. Neither threshold was tuned.
"""


def main(data: Data) -> bool:
    """Write the results, and say if the branch matches or beats plain search on a first turn."""
    torch.set_num_threads(1)
    squad = data.squad
    store = index(squad)
    pair = {"Plain search": plain_search(store), "Retrieval branch": branch_search(store)}
    scores, first = compare(pair, squad.answerable, squad.off_index, "other articles")
    new_questions = as_second_turns(squad.answerable, squad.answerable)
    _, second = compare(
        pair, new_questions, as_second_turns(squad.off_index, squad.answerable), "other articles"
    )
    reranker = local_grade(RERANKER, AutoModelForSequenceClassification, is_likely_relevant)
    reader = local_grade(READER, AutoModelForQuestionAnswering, prefers_a_span)
    _, graded = compare(
        {
            "`min_score` alone": branch_search(store),
            "and a reranker as `grade`": branch_search(store, reranker),
            "and a reader as `grade`": branch_search(store, reader),
        },
        sample(squad.answerable, GRADED_SAMPLE),
        sample(squad.unanswerable, GRADED_SAMPLE),
        "unanswerable questions",
    )
    settings = {"k": K, "min_score": MIN_SCORE, "reader": READER, "reranker": RERANKER}
    sizes = {"articles": squad.articles, "passages": len(squad.passages)}
    tables = {"first": first, "second": second, "graded": graded}
    report = REPORT.format(lists=word_lists(store, new_questions), **tables, **settings, **sizes)
    write_results("evaluations.md", "retrieval", report)
    print(report)
    plain, ours = scores.values()
    return all(mine >= theirs for mine, theirs in zip(ours, plain, strict=True))
