"""Reading the public data sets: any split or part of them, in the form that their authors use."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

T = TypeVar("T")

SOURCES = """\
The data folder holds these public files, which are not part of this project:

clinc150/  Larson et al., 2019 (CC BY 3.0), from github.com/clinc/oos-eval
  data/domains.json, and data/data_full.json or any files that hold the splits between them.
squad2/    Rajpurkar, Jia and Liang, 2018 (CC BY-SA 4.0), from github.com/chrischute/squad
  Any files of articles. The published figures are for the first eight entries of "data" in
  data/dev-v2.0.json there.
bfcl/      Yan et al., 2024 (Apache-2.0), from github.com/ShishirPatil/gorilla
  Any single-turn sets, each with its namesake in possible_answer/. The published figures are
  for BFCL_v4_simple_python.json and BFCL_v4_parallel.json.
"""


class DataError(Exception):
    """A file is missing or cannot be used. The message says which, and why."""


@dataclass(frozen=True)
class Clinc:
    split: str
    training: dict[str, list[str]]  # by intent
    domains: dict[str, list[str]]  # the intents of each
    in_scope: list[tuple[str, str]]  # each message, with its intent
    out_of_scope: list[str]


@dataclass(frozen=True)
class Question:
    text: str
    passage: str
    earlier: tuple[str, ...] = ()


@dataclass(frozen=True)
class Squad:
    """Every other article is indexed, starting with the first."""

    articles: int
    passages: list[str]
    answerable: list[Question]
    unanswerable: list[Question]  # written to look as if an indexed passage answers them
    off_index: list[Question]  # answerable, but from an article that is not indexed


@dataclass(frozen=True)
class BfclCase:
    id: str
    messages: list[dict[str, Any]]
    functions: list[dict[str, Any]]
    accepted: list[dict[str, dict[str, Any]]]  # for each call, its tool and the accepted arguments


class _SquadQuestion(BaseModel):
    question: str
    is_impossible: bool


class _SquadParagraph(BaseModel):
    context: str
    qas: list[_SquadQuestion]


class _SquadArticle(BaseModel):
    paragraphs: list[_SquadParagraph]


class _SquadFile(BaseModel):
    data: list[_SquadArticle]


class _BfclQuestion(BaseModel):
    id: str
    question: list[list[dict[str, Any]]] = Field(min_length=1, max_length=1)
    function: list[dict[str, Any]]


class _BfclAnswer(BaseModel):
    id: str
    ground_truth: list[dict[str, dict[str, Any]]]


@dataclass(frozen=True)
class Data:
    """The data folder. Each set is read when it is first asked for, or raises `DataError`."""

    folder: Path
    clinc_split: str = "val"

    @cached_property
    def clinc(self) -> Clinc:
        folder, split = self.folder / "clinc150", self.clinc_split
        splits = _clinc_splits(folder)
        if missing := [name for name in ("train", split, f"oos_{split}") if not splits.get(name)]:
            raise DataError(f"{folder} has no split {missing[0]!r}, only {sorted(splits)}.")
        training: dict[str, list[str]] = {}
        for text, intent in splits["train"]:
            training.setdefault(intent, []).append(text)
        if untrained := {intent for _, intent in splits[split]} - training.keys():
            raise DataError(f"{folder}: {split!r} has the intent {min(untrained)!r}, 'train' not.")
        domains = _domains(folder / "domains.json", set(training))
        out_of_scope = [text for text, _ in splits[f"oos_{split}"]]
        return Clinc(split, training, domains, splits[split], out_of_scope)

    @cached_property
    def squad(self) -> Squad:
        folder = self.folder / "squad2"
        articles = [a for path in _files(folder) for a in _read(path, _SquadFile).data]
        indexed = [paragraph for article in articles[::2] for paragraph in article.paragraphs]
        others = [paragraph for article in articles[1::2] for paragraph in article.paragraphs]
        squad = Squad(
            len(articles),
            [paragraph.context for paragraph in indexed],
            _questions(indexed, impossible=False),
            _questions(indexed, impossible=True),
            _questions(others, impossible=False),
        )
        if not (squad.answerable and squad.unanswerable and squad.off_index):
            raise DataError(
                f"{folder} needs two articles or more, with answerable and unanswerable questions."
            )
        return squad

    @cached_property
    def bfcl(self) -> dict[str, list[BfclCase]]:
        """The cases of each set, by its name."""
        return {path.stem: _bfcl_cases(path) for path in _files(self.folder / "bfcl")}


def _clinc_splits(folder: Path) -> dict[str, list[tuple[str, str]]]:
    splits: dict[str, list[tuple[str, str]]] = {}
    for path in _files(folder):
        if path.name != "domains.json":
            for name, rows in _read(path, dict[str, list[tuple[str, str]]]).items():
                if splits.setdefault(name, rows) != rows:
                    raise DataError(f"{path} and another file differ on {name!r}. Remove one.")
    return splits


def _domains(path: Path, intents: set[str]) -> dict[str, list[str]]:
    listed = _read(path, dict[str, list[str]])
    if homeless := intents.difference(*listed.values()):
        raise DataError(f"{path} gives no domain for the intent {min(homeless)!r}.")
    domains = {
        name: [intent for intent in own if intent in intents] for name, own in listed.items()
    }
    return {name: own for name, own in domains.items() if own}


def _questions(paragraphs: Iterable[_SquadParagraph], *, impossible: bool) -> list[Question]:
    return [
        Question(qa.question, paragraph.context)
        for paragraph in paragraphs
        for qa in paragraph.qas
        if qa.is_impossible == impossible
    ]


def _bfcl_cases(path: Path) -> list[BfclCase]:
    questions = _read_lines(path, _BfclQuestion)
    answers = path.parent / "possible_answer" / path.name
    accepted = {answer.id: answer.ground_truth for answer in _read_lines(answers, _BfclAnswer)}
    if unanswered := [row.id for row in questions if row.id not in accepted]:
        raise DataError(f"{answers} has no answer for {unanswered[0]!r}.")
    return [BfclCase(row.id, row.question[0], row.function, accepted[row.id]) for row in questions]


def _files(folder: Path) -> list[Path]:
    if not (paths := sorted(folder.glob("*.json"))):
        raise DataError(f"There is no .json file in {folder}.")
    return paths


def _read(path: Path, shape: type[T]) -> T:
    return _parsed(_text(path), shape, str(path))


def _read_lines(path: Path, shape: type[T]) -> list[T]:
    lines = enumerate(_text(path).split("\n"), start=1)
    return [_parsed(line, shape, f"{path}, line {n},") for n, line in lines if line.strip()]


def _text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise DataError(f"{path} cannot be read: {error}") from error
    if not text.strip():
        raise DataError(f"{path} is empty.")
    return text


def _parsed(text: str, shape: type[T], where: str) -> T:
    try:
        return TypeAdapter(shape).validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        at = f" at {'.'.join(map(str, first['loc']))}" if first["loc"] else ""
        raise DataError(f"{where} is not in the published form{at}: {first['msg']}.") from error
