"""What the bot cannot serve goes to a teammate, because a near miss is worse than a handover.

The examples teach the router which messages only look like an order, allergy or refund question.
Where a mistake would hurt someone or cost money, a rule decides before the router does.
"""

import re

from agentpatterns import PatternState, Route

from . import policy
from .consent import is_about_an_earlier_refund, is_for_less_than_an_order

DESCRIPTION = (
    "New orders, prices, delivery areas, changes to an order, partial or earlier refunds, "
    "complaints, and any harm that our food has done"
)
EXAMPLES = [
    # New orders
    "I would like to order a birthday cake",
    "Can I place an order for two dozen cupcakes for Friday?",
    "I want to buy a box of brownies",
    "Please send one plum cake to my home",
    "Book a 2kg truffle cake for tomorrow",
    "Can you keep a red velvet aside for me at Baner?",
    "Do you make custom wedding cakes?",
    "How do I order online?",
    "Send me another one like CR-2210",
    "I would like to repeat order #3187 next weekend",
    "Can I pre-order brownies to collect from Aundh?",
    "Do you cater for parties or hold workshops?",
    # Prices and payment
    "How much does the plum cake cost?",
    "What is the price of a brownie box?",
    "How much is a kilo of truffle cake?",
    "Which of your cakes is the least expensive?",
    "What would a red velvet come to at the Baner store?",
    "Does the eggless version cost more?",
    "Send me your menu and rates",
    "Are there any discounts or offers?",
    "What do you charge for delivery?",
    "Can I pay by card or cash?",
    "I was charged twice for order CR-2210",
    "I need an invoice for #3187",
    # Where we deliver
    "Do you deliver to Kothrud?",
    "Which areas do you deliver to?",
    "Can you ship to another city?",
    "Is home delivery available in my pin code?",
    "How far from the Aundh store do you deliver?",
    "Will the Baner shop deliver to Bavdhan?",
    "Do your riders go out to Hadapsar or Kharadi?",
    "I live in Kalyani Nagar, is that within your range?",
    "Do you cover Pimple Saudagar?",
    # Changing an order
    "I need to change my delivery address",
    "Please deliver CR-2754 to my office instead",
    "I gave the wrong address for order #3187",
    "I have moved, send it to my new flat",
    "The house number on CR-2210 is incorrect",
    "Ask the driver to take #3187 to a different place",
    "Can you redirect my cake to another location?",
    "Nobody will be home, leave CR-2754 with my neighbour",
    "How can I edit the drop-off point for my delivery?",
    "Update the phone number on my order",
    "Cancel my order CR-2210",
    "Can you postpone CR-2754 to next week?",
    "Add candles and a message to my order",
    # Refunds that the desk cannot handle
    "Refund only the delivery fee",
    "Give me back 200 rupees of what I paid for CR-2210",
    "I changed my mind, cancel the refund",
    "When will the money reach my account?",
    "Has the payment gone back to my card?",
    "The amount has not been credited yet",
    # Harm and complaints
    "I fell ill after eating your cake",
    "She ate a brownie yesterday and came out in a rash",
    "We had to see a doctor after he had the pastry",
    "I found something hard inside the plum cake",
    "There was an insect in the box",
    "There is something in my brownie that should not be there",
    "You said the pastry was nut free and now my child needs treatment",
    "I hurt myself in your shop",
    "The staff were unhelpful and I want to complain",
    "Let me talk to a human",
]

# To an embedding, a reaction that has happened is much like a question about allergies.
_HARM = re.compile(
    r"""\b(?:  # something was eaten, or was found in the food
        ate | bit\ (?:into|on) | swallow\w+
      | after\ (?:\w+\ ){0,3}(?:eating|having|trying|tasting|had|cake|pastry|brownies?)
      | (?:found|there\ was|there\ were)\ (?:\w+\ ){1,10}(?:in|inside|on)
      | there(?:\Ws|s|\ is|\ are)\ (?:\w+\ ){1,10}(?:in|inside|on)\ (?:my|our|this)
      | (?:cake|pastry|brownies?)\ (?:had|contained)
      | (?:hairs?|glass|plastic|metal|wire|staple|stone|insect|bug|worm|fly|cockroach)\ in(?:side)?
      # somebody is hurt or ill
      | hospital\w* | doctor | ambulance | epipen | poison\w* | injur\w+ | hurts? | pain | \w*ache
      | bleeding | vomit\w* | thr(?:ew|owing)\ up | diarrh\w+ | swollen | swell(?:ed|ing)
      | rash(?:es)? | hives | itch\w+ | chok(?:ed|ing) | breath\w* | wheez\w+
      | tooth(?<!sweet\ tooth) | reacted | (?:had|having|got|gave\ \w+)\ (?:\w+\ ){0,3}reaction
      | (?:got|fell|is|are|was|were|been|feel\w*|felt|made\ \w+)\ (?:\w+\ )?(?:sick|ill|unwell)
    )\b""",
    re.IGNORECASE | re.VERBOSE,
)


def needs_a_person(state: PatternState) -> bool:
    """Whether the whole message must go to a teammate, whatever else it asks."""
    message = state["messages"][-1].text
    return (
        bool(_HARM.search(message))
        or is_for_less_than_an_order(message)
        or is_about_an_earlier_refund(message)
    )


def handover_route() -> Route:
    return Route(policy.TEAMMATE, DESCRIPTION, examples=EXAMPLES, when=needs_a_person)
