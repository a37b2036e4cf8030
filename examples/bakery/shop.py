"""The shop's orders and stores, and how customers write their names."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Order:
    id: str
    item: str
    store: str
    status: str
    eta: str
    price: int  # rupees


@dataclass(frozen=True)
class Store:
    name: str
    address: str
    phone: str
    hours: str
    stock: tuple[str, ...]


ORDERS = {
    order.id: order
    for order in [
        Order("CR-1042", "Black Forest cake 1kg", "Baner", "delayed", "tomorrow 11:00", 1200),
        Order("CR-1043", "Plum cake 500g", "Aundh", "out for delivery", "today 18:40", 450),
    ]
}

STORES = [
    Store(
        "Baner",
        address="12 Baner Road",
        phone="020 5550 0101",
        hours="08:00 to 21:00 from Monday to Saturday, and 09:00 to 18:00 on Sundays",
        stock=("red velvet cake 1kg", "truffle cake 1kg"),
    ),
    Store(
        "Aundh",
        address="4 Market Lane",
        phone="020 5550 0102",
        hours="08:30 to 21:30 from Monday to Saturday, and 09:00 to 17:00 on Sundays",
        stock=("plum cake 500g", "walnut brownie box"),
    ),
]

ORDER_ID = re.compile(
    r"""(?: \bcr[\W_]{0,3}                                       # CR-1043, cr 1043, CR1043
      | \#\s?(?=\d{4})                                           # #1043
      | \border(?:\ id|\ no|\ number)?(?:\ is)?\W{1,3}(?=\d{4})  # order no. 1043
      | ^(?=\d{4}\W*$)                                           # 1043, and nothing else
    )(\d+)\b""",
    re.IGNORECASE | re.VERBOSE,
)


def order_ids_in(text: str) -> list[str]:
    """The order ids in `text`, each once and in the shop's own spelling."""
    return list(dict.fromkeys(f"CR-{number}" for number in ORDER_ID.findall(text.strip())))


def stores_in(text: str) -> list[Store]:
    return [store for store in STORES if store.name.casefold() in text.casefold()]
