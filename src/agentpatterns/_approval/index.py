"""The index of a thread's open requests. A read costs the same however many have been closed."""

from dataclasses import dataclass
from itertools import count
from typing import TypedDict, cast

from agentpatterns._base.flow import Flow
from agentpatterns._base.stored import REQUESTS_NAMESPACE
from agentpatterns._langgraph.records import Page, Pages, Thread

_PAGE = 16  # the fewest entries that fill a page
_CARRIED = "carried"  # the label of what a full page hands on to the next


class Listing(TypedDict):
    """One open request.

    Attributes:
        subject: Requests with the same subject are one.
        paused_at: The outermost graph's checkpoint, or None if the request was filed.
    """

    id: str
    subject: str
    created_at: str
    expires_at: float | None
    paused_at: str | None


@dataclass(frozen=True)
class RequestIndex:
    """Parallel tasks may write at once, and no lease need be held.

    A page begins with the requests that were open when the one before it filled up. A write that
    comes too late for that is lost, so every writer looks again, and repeats its write if need be.
    """

    thread: Thread

    def read(self) -> Flow[dict[str, Listing]]:
        """By id, oldest first."""
        page = yield from self._page()
        listings = sorted(_open_on(page).values(), key=lambda it: (it["created_at"], it["id"]))
        return {listing["id"]: listing for listing in listings}

    def add(self, listing: Listing) -> Flow[Listing]:
        """Add it, unless one with its subject is open. Give the one that is."""
        while True:
            page = yield from self._page()
            for other in _open_on(page).values():
                if other["subject"] == listing["subject"]:
                    return other
            if page is None:
                yield from self._pages.open({"number": 0, "open": {}}, 0)
                continue
            if self._pages.may_expire:
                yield from self._pages.keep(page)
            # Tasks that add equal requests at once choose the same label, and the first keeps it.
            labels = (f"{listing['subject']}#{number}" for number in count())
            taken = page.head["open"].keys() | page.entries.keys()
            yield from self._pages.write(
                page.id, next(x for x in labels if x not in taken), listing
            )

    def remove(self, id: str) -> Flow[None]:
        while page := (yield from self._page()):
            label = next((x for x, listing in _open_on(page).items() if listing["id"] == id), None)
            if label is None:
                return
            yield from self._pages.write(page.id, f"{label}#closed", True)

    def has_had_other_than(self, id: str | None) -> Flow[bool]:
        if (page := (yield from self._page())) is None:
            return False
        ids = {entry["id"] for entry in page.entries.values() if isinstance(entry, dict)}
        return bool(page.head["number"] or ids - {id})

    @property
    def _pages(self) -> Pages:
        return Pages(self.thread, REQUESTS_NAMESPACE)

    def _page(self) -> Flow[Page | None]:
        """The page that is not yet full. All who turn a page open the next with the same head."""
        while page := (yield from self._pages.latest()):
            if len(page.entries) < max(_PAGE, len(page.head["open"])):
                break
            if _CARRIED in page.entries:
                number = page.head["number"] + 1
                head = {"number": number, "open": page.entries[_CARRIED]}
                yield from self._pages.open(head, number)
            else:
                yield from self._pages.write(page.id, _CARRIED, _open_on(page))
        return page


def _open_on(page: Page | None) -> dict[str, Listing]:
    entries = {**page.head["open"], **page.entries} if page else {}
    return {
        label: cast(Listing, entry)
        for label, entry in entries.items()
        if isinstance(entry, dict) and f"{label}#closed" not in entries
    }
