"""What must be true of a thread, whatever happened to it."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.integration.history.operations import MESSAGES, Operation

# The ends that a fault explains. Any decision may be stale, and a filed one is refused in a pause.
USUAL_ENDS = {"answered", "nothing to do", "overtaken", "StaleApprovalError", "ThreadBusyError"}
REVIEWED = ("reviewed", "refund", "filed")
ENDS_AFTER = {
    "kill": "killed",
    "storage error": "StorageError",
    "cancel": "cancelled",
    "model error": "apologised",
}


@dataclass
class ThreadHistory:
    """The operations of one thread with their ends, its lines of the diary, and what it holds."""

    ends: dict[Operation, str]
    diary: list[dict]
    asked: Counter
    paid: Counter

    def problems(self):
        yield from self._unexplained_ends()
        yield from self._lost_or_doubled_messages()
        yield from self._repeated_effects()
        yield from self._forgotten_effects()
        yield from self._unapproved_effects()

    def _lines(self, event):
        return [line for line in self.diary if line["event"] == event]

    def _unexplained_ends(self):
        struck = {line["operation"] for line in self._lines("fault")}
        for operation, end in self.ends.items():
            if operation.number in struck and end == ENDS_AFTER[operation.fault]:
                continue
            # An apology may be an earlier run's, which this one only found or handed up.
            if end == "apologised" and operation.action not in MESSAGES and self._model_failed():
                continue
            is_refused_after_deploy = "but resumed in" in end or "no longer has" in end
            if operation.action == "carry on" and is_refused_after_deploy:
                continue
            if end not in USUAL_ENDS:
                yield f"{operation} ended with {end}"

    def _model_failed(self):
        return any(operation.fault == "model error" for operation in self.ends)

    def _lost_or_doubled_messages(self):
        """A message is accepted once its run has returned, or has had an effect."""
        acted_on = {asker_of(line["intent"]) for line in self._lines("effect")}
        for operation, end in self.ends.items():
            is_accepted = end in ("answered", "apologised") or operation.text in acted_on
            times = self.asked[operation.text]
            if operation.action in MESSAGES and (times > 1 or (is_accepted and not times)):
                yield f"{operation.text!r} is in the thread {times} times"

    def _repeated_effects(self):
        """A service acts once for each key, so an intent must have one, which no other has."""
        keys, intents = defaultdict(set), defaultdict(set)
        for line in self._lines("effect"):
            keys[line["intent"]].add(line["key"])
            intents[line["key"]].add(line["intent"])
        yield from (f"{intent!r} had several keys" for intent in keys if len(keys[intent]) > 1)
        yield from (f"{shared} had one key" for shared in intents.values() if len(shared) > 1)
        yield from (f"{intent!r} has {n} results" for intent, n in self.paid.items() if n > 1)
        yield from (f"{intent!r} was never paid" for intent in self.paid if intent not in keys)

    def _forgotten_effects(self):
        """A later turn's model sees each result, or the call if a fault kept it from reporting."""
        whole = {o.number for o, end in self.ends.items() if end in ("answered", "apologised")}
        begun, finished = set(), set()
        for line in self.diary:
            if line["event"] == "effect":
                if line["operation"] in whole:
                    finished.add(line["intent"])
                elif not line["intent"].startswith("filed"):  # that stays listed instead
                    begun.add(line["intent"])
            elif line["event"] == "model":
                unseen = (finished - {*line["paid"]}) | (begun - {*line["paid"], *line["called"]})
                for intent in sorted(unseen):
                    if asker_of(intent) != line["asked"]:
                        yield f"the model of {line['asked']!r} did not see {intent!r}"
                finished.update(line["paid"])
        given_up = {line["intent"] for line in self._lines("given up")}
        for intent in {line["intent"] for line in self._lines("effect")} - given_up:
            if intent.startswith("filed") and not self.paid[intent]:
                yield f"{intent!r} was paid, and is neither listed nor in the thread"

    def _unapproved_effects(self):
        """Whatever is deployed, an action runs only with the name and arguments that were shown."""
        approved = set()
        for line in self.diary:
            name, intent = line.get("name"), line.get("intent", "")
            if line["event"] == "approval":
                approved.add((name, intent))
            elif name and intent.startswith(REVIEWED) and (name, intent) not in approved:
                yield f"{name!r} ran for {intent!r}, which nobody approved"


def asker_of(intent):
    """The user's message that an intent came from."""
    return intent.rpartition(" ")[0]
