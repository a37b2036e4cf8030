"""The record of what a turn's calls did, from which the next turn adds what the thread lacks.

A nested pattern hands its messages up only when it ends, and the checkpoints of one that a function
built cannot even be found. So each call is also recorded beside the thread, when it begins and
when it finishes. A turn has one page of records, which are dicts with one of these keys:

- `call`: the call with this `key` began, in the task `task`;
- `result`: it finished, and made the `updates` to the state, if it has those;
- `is_held`: whether its result is a reply that a guard has not passed;
- `words`: a reader was shown this text, and then left;
- `replaced`: all the guards' replacements that a root which only appends may lack;
- `review`: the run paused for a reviewer or, if False, a later turn has dealt with that;
- `failed`: whether the task `task` raised, so that it handed up nothing of the calls below it;
- `closed`: the run finished, and all before this that did not fail is where it was meant to be.
  If it holds a checkpoint's id, the run paused there, and that is so only if it was resumed.
"""

import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, count
from operator import itemgetter
from typing import Any, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from agentpatterns._base.flow import Flow
from agentpatterns._base.slots import Slots
from agentpatterns._base.stored import RECOVERED_ID, WORK_NAMESPACE
from agentpatterns._core.messages.calls import calls_of, pair_results
from agentpatterns._core.messages.history import last_user_message
from agentpatterns._core.messages.portable import standard
from agentpatterns._core.messages.reading import text_of
from agentpatterns._core.messages.replies import spoken_text
from agentpatterns._core.state.message_changes import with_id
from agentpatterns._core.state.reducers import reducer_of, value_after
from agentpatterns._langgraph.levels import channel_below
from agentpatterns._langgraph.records import Page, Pages, Thread

Record: TypeAlias = dict[str, Any]

MAY_HAVE_RUN = "This call began, but the turn was cut short before it reported. It may have run."
WITHHELD = "[Withheld by a check.]"

_COMPARED_CHARS = 1000  # a record may have only the start of a long result


class WorkLog:
    """What one run of the outermost graph reads and adds."""

    def __init__(self, thread: Thread) -> None:
        self._pages = Pages(thread, WORK_NAMESPACE)
        self._opening = Slots(1)
        self._found: Page | None = None
        self._carried_on: Page | None = None
        self._page: str | None = None
        self._records: list[Record] = []
        self._in_head: set[int] = set()  # the numbers of those that the page was opened with
        self._updates: list[Any] = []
        self._numbers = count()
        self._is_review_taken = False
        self._failed_earlier: set[str] = set()
        self._tasks_with_calls: set[str] = set()

    @property
    def has_records(self) -> bool:
        return self._page is not None

    @property
    def has_failures(self) -> bool:
        return bool(_failed_tasks(self._records))

    def read(self) -> Flow[bool]:
        """Look at the latest page, and say whether there is one."""
        self._found = yield from self._pages.latest()
        return self._found is not None

    def carry_on(self, asked: str | None) -> bool:
        """Go on with the page that was read, if it is that of the turn which `asked` began."""
        if self._found is None or self._found.head["asked"] != asked:
            return False
        self._page, self._records = self._found.id, _records_on(self._found)
        self._carried_on = self._found
        self._numbers = count(self._records[-1]["number"] + 1)
        self._failed_earlier = _failed_tasks(self._records)
        for record in self._records:
            self._tasks_with_calls.update(_tasks_around(record.get("task", "")))
        return True

    def left_open(self, started_from: str | None = None) -> list[Record]:
        """The calls and words on the page that was read which may not have reached the thread."""
        return _left_open(_records_on(self._found), started_from) if self._found else []

    def take_over(self, left_open: list[Record], history: list[BaseMessage]) -> list[BaseMessage]:
        """The messages that `history` lacks. Their records move on to this turn's page."""
        turns = {asked: _Said(history, asked) for asked in {r["asked"] for r in left_open}}
        left_open = [record for record in left_open if turns[record["asked"]].has_turn]
        self._updates = [update for record in left_open for update in record.get("updates", ())]
        missing = [record for record in left_open if turns[record["asked"]].lacks(record)]
        self._records = [{**record, "number": next(self._numbers)} for record in missing]
        return [message for record in missing for message in _as_messages(record)]

    @property
    def has_updates(self) -> bool:
        return bool(self._updates)

    def updates_due(
        self, versions: Mapping[str, Any], values: Mapping[str, Any], nodes: Mapping[str, Any]
    ) -> dict[str, list[Any]]:
        """After `take_over`, the tools' writes to the root's keys that nothing has changed since.

        Args:
            versions: Those of the root's keys.
            values: Its state.
            nodes: Its nodes, below which is the reducer of a key that only a wrapped graph reduces.
        """
        due: dict[str, list[Any]] = {}
        for key, write, version, *reducer_at in self._updates:
            if versions.get(key) != version:
                continue
            if not any(reducer_at):
                due.setdefault(key, []).append(write)
            elif reducer := reducer_of(channel_below(nodes, *reducer_at)):
                before = {key: due[key][-1]} if key in due else values
                due[key] = [value_after(reducer, before, key, [write])]
        return due

    def replaced(self) -> Record:
        """The latest replacements on the page that was read."""
        records = reversed(_records_on(self._found)) if self._found else ()
        return next((record["replaced"] for record in records if "replaced" in record), {})

    def keep_replaced(self, replaced: Record, *, is_saved: bool = False) -> Flow[None]:
        """Have the latest page hold them, whichever that is from now on.

        Args:
            is_saved: Whether they come from the page that was read.
        """
        self._records.append(record := {"replaced": replaced, "number": next(self._numbers)})
        if self._pages.may_expire or not is_saved:
            yield from self._opening.holding(self._save_replaced(record))

    def begin(self, record: Record, asked: str | None) -> Flow[None]:
        """Note a record at once, and give the flow that saves it.

        The first to be saved opens the page of the turn that `asked` began. Those that were noted
        by then, as the calls of one reply are, go with it.
        """
        return self._save(self._note(record), asked)

    def add(self, record: Record) -> Flow[None]:
        """Save a record on the page that is open."""
        yield from self._save(self._note(record))

    def take_review(self) -> Flow[bool]:
        """Whether the page that was read ends in a pause for a reviewer that nobody dealt with."""
        if self._found is None or self._is_review_taken:
            return False
        self._is_review_taken, records = True, _records_on(self._found)
        marks = [r.get("review") for r in records if "review" in r or r.get("closed") == ""]
        if is_paused := bool(marks and marks[-1]):
            taken = {"review": False, "number": records[-1]["number"] + 1}
            yield from self._pages.write(self._found.id, "review", taken)
        return is_paused

    def hold_results(self, reply: str, is_held: bool) -> Flow[None]:
        """Mark the calls whose results `reply` only repeats."""
        for record in [record for record in self._records if _succeeded(record)]:
            text = _result_text(record).strip()
            if text and f"\n\n{text}\n\n"[:_COMPARED_CHARS] in f"\n\n{reply.strip()}\n\n":
                yield from self.add({"key": record["key"], "is_held": is_held})

    def note_failure(self, task: str) -> Flow[None]:
        if task in self._tasks_with_calls:
            yield from self.add({"task": task, "failed": True})

    def note_start(self, task: str) -> Flow[None]:
        """A task that failed in an earlier run, and now carries on, may yet hand up its calls."""
        if task in self._failed_earlier:
            self._failed_earlier.discard(task)
            yield from self.add({"task": task, "failed": False})

    def _note(self, record: Record) -> Record:
        self._records.append(record := {**record, "number": next(self._numbers)})
        self._tasks_with_calls.update(_tasks_around(record.get("task", "")))
        return record

    def _save(self, record: Record, asked: str | None = None) -> Flow[None]:
        if self._page is None:
            yield from self._opening.holding(self._open(asked))
        if record["number"] in self._in_head:
            return
        assert self._page is not None
        yield from self._pages.write(self._page, uuid.uuid4().hex, record)
        if aged := self._carried_on:  # it must last as long as the checkpoints of this run
            self._carried_on = None
            yield from self._pages.keep(aged)

    def _open(self, asked: str | None) -> Flow[None]:
        if self._page is None:
            records = [*self._records]
            page = yield from self._pages.open({"asked": asked, "records": records})
            self._in_head, self._page = {record["number"] for record in records}, page

    def _save_replaced(self, record: Record) -> Flow[None]:
        if self._page is not None:
            yield from self._pages.write(self._page, uuid.uuid4().hex, record)
        else:  # a page of no turn, as the guard may yet add the message that this one goes by
            yield from self._pages.open({"asked": "", "records": [*self._records]})


def turn_mark(messages: Any) -> str | None:
    """What tells the current turn from the others: the user's message in a graph's `messages`."""
    asked = last_user_message(identified_by_position(messages))
    return asked.id if asked else None


def identified_by_position(messages: Any) -> list[BaseMessage]:
    """A root's `messages`. Under `operator.add` they may lack ids, and then go by position."""
    given = messages if isinstance(messages, list) else []
    return [
        m if isinstance(m, BaseMessage) and m.id else with_id(standard(m), f"at-{position}")
        for position, m in enumerate(given)
    ]


def _records_on(page: Page) -> list[Record]:
    return sorted([*page.head["records"], *page.entries.values()], key=itemgetter("number"))


def _failed_tasks(records: Iterable[Record]) -> set[str]:
    latest = {record["task"]: record["failed"] for record in records if "failed" in record}
    return {task for task, has_failed in latest.items() if has_failed}


def _tasks_around(task: str) -> list[str]:
    """From the outermost in, and last of all `task` itself."""
    return list(accumulate(task.split("|"), "{}|{}".format))


def _left_open(records: list[Record], started_from: str | None) -> list[Record]:
    closings = (r["number"] for r in records if r.get("closed", started_from) != started_from)
    closed_at, failed = max(closings, default=-1), _failed_tasks(records)
    by_key: dict[str, Record] = {}
    for record in records:
        if "key" in record:  # a call that is made again has the same key, and its success stands
            known = by_key.get(record["key"], {})
            by_key[record["key"]] = {**known, **record}
            if _succeeded(known) and not _succeeded(record):
                by_key[record["key"]]["result"] = known["result"]
    # The result of a tool or a delegation speaks for the calls below it, but not for their updates.
    answered = {r.get("task") for r in by_key.values() if _succeeded(r) and "said" not in r}

    def is_open(record: Record, answered: Collection[object]) -> bool:
        *around, own = _tasks_around(record.get("task", ""))
        for task in [own, *reversed(around)]:
            if task in failed:
                return True
            if task in answered and task != own:
                return False
        return bool(record["number"] > closed_at)

    # What moves on to the next page is in no task of that turn.
    return [
        {**record, "task": ""} if is_open(record, answered) else {**record, "is_answered": True}
        for record in by_key.values()
        if "asked" in record and is_open(record, () if "updates" in record else answered)
    ]


def _succeeded(record: Record) -> bool:
    return "result" in record and record["result"]["status"] == "success"


def _result_text(record: Record) -> str:
    return text_of(ToolMessage(**record["result"], tool_call_id=""))


class _Said:
    """What a history has from the message `asked` on. A fork may lack that turn altogether."""

    def __init__(self, history: Sequence[BaseMessage], asked: str | None) -> None:
        ids = [message.id for message in history]
        self.has_turn = asked is None or asked in ids
        since = history[ids.index(asked) :] if asked in ids else history
        self._ids = set(ids)
        self._texts = [spoken_text(message) for message in since if isinstance(message, AIMessage)]
        self._calls = defaultdict(list)
        for position, number in pair_results(since)[0]:
            call = calls_of(since[position])[number]
            self._calls[call["id"], call["name"]].append(call["args"])

    def lacks(self, record: Record) -> bool:
        if "is_answered" in record or self._ids.intersection(record.get("said", ())):
            return False
        if "words" in record:
            return not any(record["words"].strip() in text for text in self._texts)
        call = record["call"]
        known = self._calls[call["id"], call["name"]]  # a guard may have rewritten the arguments
        return not known if record.get("is_held") else call["args"] not in known


def _as_messages(record: Record) -> list[BaseMessage]:
    """Without the model's words around a call, which no check has read."""
    id = RECOVERED_ID + record["key"]
    if "words" in record:
        return [AIMessage(record["words"], id=id)]
    call = record["call"]
    result = record.get("result", {"content": MAY_HAVE_RUN, "status": "error"})
    if record.get("is_held"):
        said = _result_text(record)
        args = {key: WITHHELD if _may_say(v, said) else v for key, v in call["args"].items()}
        call, result = {**call, "args": args}, {**result, "content": WITHHELD}
    return [
        AIMessage("", tool_calls=[call], id=id),
        ToolMessage(**result, tool_call_id=call["id"], name=call["name"], id=f"{id}-result"),
    ]


def _may_say(argument: object, text: str) -> bool:
    return argument in text if isinstance(argument, str) else isinstance(argument, dict | list)


def is_recovered(message: BaseMessage) -> bool:
    return (message.id or "").startswith(RECOVERED_ID)


def without_copies(messages: list[BaseMessage], *, of: list[BaseMessage]) -> list[BaseMessage]:
    """`messages`, less those that were made from the records of what `of` has in full."""
    call_ids = {call["id"] for message in of for call in calls_of(message)}
    texts = [spoken_text(message) for message in of if isinstance(message, AIMessage)]

    def is_copy(message: BaseMessage) -> bool:
        if isinstance(message, ToolMessage):
            return message.tool_call_id in call_ids
        if calls := calls_of(message):
            return calls[0]["id"] in call_ids
        return any(spoken_text(message) in text for text in texts)

    return [message for message in messages if not (is_recovered(message) and is_copy(message))]
