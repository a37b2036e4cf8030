"""The articles and the tools. They stand in for your knowledge base and your IT systems."""

import re
from typing import Literal

from langgraph.config import get_store

from agentpatterns import idempotency_key

Service = Literal["email", "vpn", "payroll", "wiki"]

CHANGES = ("changes",)  # in the store, each under its idempotency key, so that it is made once

ARTICLES = {
    "vpn": "To set up the VPN, install the client from the portal and sign in with your email.",
    "wifi": "For wifi, join the network Office and sign in with your email.",
    "printer": "To add a printer, open Settings > Printers and choose the one for your floor.",
    "install": "To install software outside the portal, ask for admin rights on your laptop.",
    "guest": "Guests join the network Visitors, with the password: maple-7731",
}


def search_articles(query: str) -> list[str]:
    """Search the help articles by keyword."""
    words = {word.removesuffix("s") for word in re.findall(r"\w+", query.lower())}
    return [article for keyword, article in ARTICLES.items() if keyword in words]


def check_status(service: Service) -> str:
    """Say whether a service is up."""
    return "The wiki is down for maintenance." if service == "wiki" else f"The {service} is up."


def reset_password(service: Service) -> str:
    """Send the user a link to reset their password for a service."""
    get_store().put(CHANGES, idempotency_key(), {"reset_password": service})
    return f"A link to reset your {service} password is on its way."


def grant_access(service: Service) -> str:
    """Give the user access to a service."""
    get_store().put(CHANGES, idempotency_key(), {"grant_access": service})
    return f"You now have access to {service}."


TOOLS = {tool.__name__: tool for tool in (check_status, reset_password, grant_access)}
READ_ONLY = {"check_status"}  # any other tool needs approval
