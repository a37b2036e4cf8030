"""Whether a customer is asking for a whole order's refund, or for something else.

The router knows the topic, and "I don't want a refund" has the same topic as "I want a refund". A
missed request costs one more message and a false one costs money, so only plain requests count.
"""

import re

from .shop import ORDER_ID, ORDERS, order_ids_in

_MONEY_BACK = (
    r"(?:refund(?:ed)?|reimburse(?:d|ment)?|(?:money|pay\ me)\ back"
    r"|(?:return|give(?:\ me)?\ back)\ my\ (?:money|payment))"
)
_REQUEST = re.compile(
    rf"""(?: ^(?!.*\?)                                           # an order: "refund it"
      | \b(?:please|pls|plz|kindly|(?:can|could|may)\ (?:i|we)|(?:can|could|will|would)\ (?:you|u))
      | \b(?:i|we)(?:'?d|\ would)?(?:\ just|\ really|\ still)?\ (?:want|need|like|expect|demand)
      | \b(?:i|we)(?:'?m|'re|\ am|\ are)\ (?:requesting|asking\ for)
    )
    (?:\W*\b(?:yes|ok|okay|so|then|just|also|please|to|be|get|have|give|issue|process|send|start
      |initiate|request|want|need|you|me|us|a|the|my|our|full|it|this|that|order)\b)*
    \W*\b{_MONEY_BACK}
    (?:\W*$|\W+(?:for|on|of|please|pls|me|us|it|this|that|my|the|order|now|asap|today|because
      |as|since|then|thanks|immediately|right\ (?:now|away))\b)""",
    re.VERBOSE,
)
_DOUBT_IN_CLAUSE = re.compile(
    r"""n't\b|\b(?:no|not|never|dont|instead|rather|cancel|policy|status|already|received|pending
    |other|how|what|when|where|why|whether|(?:do|did|should|will|would)\ (?:i|we))\b
    |(?:^\W*|\b(?:you|u|have)\ )(?:refunded|reimbursed)\b  # of the past, with or without a "?"
    """,
    re.VERBOSE,
)
_DOUBT_ANYWHERE = re.compile(
    r"""\b(?:if|unless|otherwise|or\ else|in\ case|maybe|might|never\ ?mind|kidding|not\ yet
    |no\ thanks|no\ need|forget\ it|(?:no|don'?t|do\ not)(?=\W*$))\b""",
    re.VERBOSE,
)
_LONGEST_CLAUSE = 300

# All that a request for a whole order may say before it gives a reason. Any other word might name
# a part of the order, and no list of parts would be complete.
_WHOLE_ORDER_WORDS = re.compile(
    rf"""\b(?: {_MONEY_BACK} | (?:the|my|this)\ \w+\ (?:cake|order)
      | hi|hello|yes|ok|okay|so|then|just|also|really|still|please|pls|plz|kindly|thanks
      | i|we|d|m|re|am|are|me|us|you|u|can|could|may|will|would|to|be|a|an|the|my|our|it|this|that
      | get|have|give|issue|process|send|start|initiate|request|requesting|asking|want|need|like
      | expect|demand|for|on|of|in|from|full|fully|complete|whole|entire|all|amount|back|order|cake
      | now|asap|today|immediately|right|away|at|once|possible|soon
    )\b""",
    re.VERBOSE,
)
_REASON = re.compile(
    r"\b(?:because|as|since|which|(?:it|cake)(?:'s| (?:was|is|came|never|(?!re)\w+ed)))\b.*"
)
_PART = re.compile(
    r"""\b(?:fees?|\w*charge[sd]?|shipping|tip|tax|gst|discount|coupon|difference|extra|twice|half
    |part|partial(?:ly)?|partly|portion|percent|missing|some\ of|one\ of)\b|%""",
    re.VERBOSE,
)
_AMOUNT = re.compile(r"(?:\brs|\binr|₹)\W{0,2}(\d+)|\b(\d+) ?(?:rs|rupees|bucks|back)\b")
_IN_FULL = re.compile(r"\b(?:full refund|in full|(?:whole|entire) order)\b")
_EARLIER = re.compile(
    r"""\b(?:cancel|stop|withdraw|undo|reverse|when|where|status|how\ (?:long|soon|many\ days)|yet
    |approved|pending|waiting|received?|credited|update
    |(?:my|that)\ refund|the\ refund(?!\ (?:policy|rule)))\b""",
    re.VERBOSE,
)


def asks_for_refund(message: str) -> bool:
    """Whether it plainly asks for money back, be that all of it or not."""
    return any(map(_is_request, _clauses_on_refunds(message))) and not has_doubts(message)


def is_for_less_than_an_order(message: str) -> bool:
    """Whether it speaks of a refund that may be of a part, a fee or some other amount."""
    text = _plain(message)
    if not re.search(rf"{_MONEY_BACK}|\bback\b", text, re.VERBOSE):
        return False
    orders = [ORDERS[id] for id in order_ids_in(message) if id in ORDERS]
    known = {word for o in orders for word in f"{o.item} rs {o.price} rupees".casefold().split()}
    for clause in filter(_is_request, _clauses_on_refunds(message)):
        rest = _WHOLE_ORDER_WORDS.sub("", _REASON.sub("", clause))
        if not known.issuperset(re.findall(r"\w+", rest)):
            return True
    amounts = {before or after for before, after in _AMOUNT.findall(text)}
    return bool(amounts - known or (_PART.search(text) and not _IN_FULL.search(text)))


def has_doubts(message: str) -> bool:
    """Whether it asks how refunds work, turns one down, or sets a condition."""
    in_clause = any(map(_DOUBT_IN_CLAUSE.search, _clauses_on_refunds(message)))
    return in_clause or bool(_DOUBT_ANYWHERE.search(_plain(message)))


def is_about_an_earlier_refund(message: str) -> bool:
    """Whether it wants to cancel a refund, or to know how far one has got."""
    return not asks_for_refund(message) and any(map(_EARLIER.search, _clauses_on_refunds(message)))


def _is_request(clause: str) -> bool:
    return len(clause) <= _LONGEST_CLAUSE and bool(_REQUEST.search(clause))


def _clauses_on_refunds(message: str) -> list[str]:
    clauses = re.split(r"[.,;!]|(?<=\?)| (?:and|but|so|-) ", _plain(message))
    return [clause for clause in clauses if re.search(_MONEY_BACK, clause)]


def _plain(message: str) -> str:
    text = ORDER_ID.sub(" order ", message).casefold().replace("\u2019", "'")
    text = re.sub(r"(?<=\d),(?=\d)|(?<=\brs)\.", "", text)  # so that "Rs. 1,200" ends no clause
    return " ".join(text.replace("\n", ".").split())
