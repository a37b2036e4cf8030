"""What a history is made of, and how one is generated."""

from dataclasses import dataclass
from random import Random

THREADS = 4
MESSAGES = ("chat", "buy", "foreign", "reviewed", "refund", "filed")  # the shop's routes
DECISIONS = ("approve", "reject")
DEPLOYS = ("first", "renamed", "wrapped", "reordered")  # what each version does to the gates
DEPLOY_RATE = 0.1  # how often a thread meets another version than at its last operation

ACTIONS = {**dict.fromkeys(MESSAGES, 2), "approve": 7, "reject": 1, "carry on": 3}  # by weight
# The weight of each fault, and about how many points a turn has at which it can strike.
FAULTS = {
    None: (10, 1),
    "kill": (2, 70),
    "storage error": (3, 70),
    "cancel": (3, 50),
    "model error": (1, 3),
}


@dataclass(frozen=True)
class Operation:
    """`fault` strikes at the operation's `point`-th chance, if it has that many."""

    number: int
    thread: str
    action: str
    fault: str | None = None
    point: int = 0
    deploy: str = DEPLOYS[0]

    @property
    def text(self):
        """The user's message, which no other operation has."""
        return f"{self.action} #{self.number}."


def generate(seed, numbers):
    """An operation for each of `numbers`, on a few threads that no other range has."""
    random = Random(f"{seed} {numbers.start}")
    releases, deployed = Random(f"{seed} {numbers.start} deploys"), {}
    for number in numbers:
        thread = f"{seed}-{numbers.start}-{random.randrange(THREADS)}"
        [action] = random.choices(list(ACTIONS), ACTIONS.values())
        [fault] = random.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()])
        if thread not in deployed or releases.random() < DEPLOY_RATE:
            deployed[thread] = releases.choice(DEPLOYS)
        point = random.randint(1, FAULTS[fault][1])
        yield Operation(number, thread, action, fault, point, deployed[thread])
