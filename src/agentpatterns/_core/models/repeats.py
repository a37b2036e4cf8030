"""Telling a model that goes round in circles from one that is getting on with its work."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import TypeAlias

from langchain_core.messages import ToolMessage

from agentpatterns._core.messages.calls import Call
from agentpatterns._core.messages.reading import blocks_of

Exchange: TypeAlias = tuple[Call, ToolMessage]

# A UUID, with or without its dashes, or an API's id for the request.
_GENERATED_ID = re.compile(r"(?:[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|req_\w{8,})\b", re.I)


class Repeats:
    """Counts the replies that made the same call and got the same result, with nothing new between.

    A call with its result is new for as long as it has come only once.

    Attributes:
        replies: How many replies have been added.
        most: The highest such count among the calls of the last one.
    """

    def __init__(self, replies: Iterable[Iterable[Exchange]] = ()) -> None:
        self.replies = self.most = 0
        self._made_in: dict[int, list[int]] = {}  # the replies that had each exchange
        self._new: dict[int, int] = {}  # the reply that had each new one, the latest last
        for exchanges in replies:
            self.add(exchanges)

    def add(self, exchanges: Iterable[Exchange]) -> None:
        """Take the calls of one reply, with their results. Equal ones among them count once."""
        made = {_fingerprint(*exchange) for exchange in exchanges}
        for exchange in made:
            if exchange in self._made_in:
                self._new.pop(exchange, None)
            else:
                self._new[exchange] = self.replies
            self._made_in.setdefault(exchange, []).append(self.replies)
        self.replies += 1
        news = next(reversed(self._new.values()), 0)
        places = (self._made_in[exchange] for exchange in made)
        self.most = max((len(p) - bisect_left(p, news) for p in places), default=0)


def _fingerprint(call: Call, result: ToolMessage) -> int:
    blocks = blocks_of(result)
    content = [{**block, "id": None} if isinstance(block, dict) else block for block in blocks]
    arguments = json.dumps(call["args"], sort_keys=True, default=repr)
    return hash((call["name"], arguments, _GENERATED_ID.sub("", repr(content))))
