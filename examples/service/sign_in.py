"""Who is asking. Replace `sign_in` with your own, and the rest of the service stays as it is."""

from dataclasses import dataclass
from typing import Literal

from fastapi import HTTPException, Request

THIS_COMPUTER = {"127.0.0.1", "::1", "localhost"}


@dataclass(frozen=True)
class User:
    id: str
    role: Literal["customer", "reviewer"]


async def sign_in(request: Request) -> User:
    """A demonstration: it believes a header, so it serves only the computer that it runs on."""
    if not (request.client and {request.client.host, request.url.hostname} <= THIS_COMPUTER):
        raise HTTPException(403, "Replace sign_in() before you serve other computers.")
    if not (name := request.headers.get("X-Demo-User")):
        raise HTTPException(401, "Please sign in.")
    return User(name, "reviewer" if name == "reviewer" else "customer")
