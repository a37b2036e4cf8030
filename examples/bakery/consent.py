"""Whether a customer is asking for a refund, or only talking about one.

The router knows the topic, and "I don't want a refund" has the same topic as "I want a refund". A
missed request costs one more message and a false one costs money, so only plain requests count.
"""

import re

from examples.bakery.shop import ORDER_ID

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


def asks_for_refund(message: str) -> bool:
    text = ORDER_ID.sub(" order ", message).casefold().replace("\u2019", "'")
    text = " ".join(text.replace("\n", ".").split())
    clauses = re.split(r"[.,;!]|(?<=\?)| (?:and|but|so) ", text)
    on_topic = [clause for clause in clauses if re.search(_MONEY_BACK, clause)]
    return (
        any(len(clause) <= _LONGEST_CLAUSE and _REQUEST.search(clause) for clause in on_topic)
        and not any(_DOUBT_IN_CLAUSE.search(clause) for clause in on_topic)
        and not _DOUBT_ANYWHERE.search(text)
    )
