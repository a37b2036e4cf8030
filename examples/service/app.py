"""The web service. A worker remembers nothing between requests, so any worker can take any one."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import fastapi
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.sse import EventSourceResponse
from fastapi.staticfiles import StaticFiles
from langchain_core.runnables import RunnableConfig
from pydantic import BaseModel, StringConstraints
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from agentpatterns import (
    InvalidDecisionError,
    StaleApprovalError,
    ThreadBusyError,
    adelete_thread,
    alist_approvals,
    apending_approvals,
    aresolve_approval,
    astream_turn,
)

from .agent import build_agent, chosen_model
from .sign_in import User, sign_in
from .storage import open_storage

MAX_MESSAGE_CHARS = 2_000
MAX_BODY_BYTES = 32_000  # room for the longest message, however JSON escapes it
BUSY = "This conversation is busy. Please try again."

STATIC = Path(__file__).with_name("static")
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'"}

logger = logging.getLogger(__name__)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    """Build the graph once for each worker. Requests find it in `request.state.agent`."""
    model = chosen_model(os.environ.get("SERVICE_MODEL", ""))
    async with open_storage(os.environ.get("SERVICE_DB", "service.db")) as storage:
        yield {"agent": build_agent(model, **storage)}


app = FastAPI(lifespan=lifespan, openapi_url=None)
app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
app.mount("/static", StaticFiles(directory=STATIC))


# Who may do what

SignedIn = Annotated[User, Depends(sign_in)]


async def own_thread(
    user: SignedIn, name: Annotated[str, fastapi.Path(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
) -> RunnableConfig:
    """The thread's id is made here from the sign-in, so nobody can name another's thread."""
    if user.role != "customer":
        raise HTTPException(403, "Only a customer has conversations.")
    return {"configurable": {"thread_id": f"{user.id}/{name}"}}


async def reviewer(user: SignedIn) -> User:
    if user.role != "reviewer":
        raise HTTPException(403, "Only a reviewer may do that.")
    return user


OwnThread = Annotated[RunnableConfig, Depends(own_thread)]
Reviewer = Annotated[User, Depends(reviewer)]


# The customer's side


class Message(BaseModel):
    text: Annotated[
        str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_MESSAGE_CHARS)
    ]


@app.get("/")
async def chat_page() -> FileResponse:
    return FileResponse(STATIC / "chat.html", headers=PAGE_HEADERS)


@app.post("/api/conversations/{name}/messages", response_class=EventSourceResponse)
async def send_message(
    request: Request, message: Message, user: SignedIn, thread: OwnThread
) -> AsyncIterator[Any]:
    """Stream the turn's events. If the client disconnects, the turn stops."""
    turn = {"messages": [("user", message.text)], "customer": user.id}
    try:
        async with aclosing(astream_turn(request.state.agent, turn, thread)) as events:
            async for event in events:
                yield event
    except ThreadBusyError:
        yield {"type": "error", "text": BUSY}
    except Exception:  # its text may hold secrets, so it goes only to the log
        logger.exception("A turn failed.")
        yield {"type": "error", "text": "Something went wrong. Please try again."}


@app.get("/api/conversations/{name}")
async def read_conversation(request: Request, thread: OwnThread) -> dict[str, Any]:
    # In this order, a request that is no longer listed has its answer among the messages.
    requests = await apending_approvals(request.state.agent, thread)
    state = await request.state.agent.aget_state(thread)
    said = [m for m in state.values.get("messages", []) if m.type in ("human", "ai") and m.text]
    return {
        "messages": [{"role": message.type, "text": message.text} for message in said],
        "waiting": [{"id": waiting.id, "name": waiting.name} for waiting in requests],
    }


@app.delete("/api/conversations/{name}", status_code=204)
async def delete_conversation(request: Request, thread: OwnThread) -> None:
    await adelete_thread(request.state.agent, thread)


# The reviewer's side


class Verdict(BaseModel):
    thread_id: Annotated[str, StringConstraints(pattern=r"^[^\x00]+$")]
    type: Literal["approve", "reject"]
    retry: bool = False  # carry out again a decision whose action did not finish


@app.get("/inbox")
async def inbox_page() -> FileResponse:
    return FileResponse(STATIC / "inbox.html", headers=PAGE_HEADERS)


@app.get("/api/approvals", dependencies=[Depends(reviewer)])
async def read_inbox(request: Request) -> list[dict[str, Any]]:
    """The oldest hundred. Later ones move up as these are decided."""
    return [asdict(waiting) for waiting in await alist_approvals(request.state.agent, limit=100)]


@app.post("/api/approvals/{id}", status_code=204)
async def decide(request: Request, id: str, verdict: Verdict, user: Reviewer) -> None:
    thread: RunnableConfig = {"configurable": {"thread_id": verdict.thread_id}}
    await aresolve_approval(
        request.state.agent, thread, id, {"type": verdict.type}, by=user.id, retry=verdict.retry
    )


# Errors, each as a sentence that the pages can show


@app.exception_handler(RequestValidationError)
async def invalid_request(request: Request, error: RequestValidationError) -> JSONResponse:
    problems = (f"{problem['loc'][-1]}: {problem['msg']}." for problem in error.errors())
    return JSONResponse({"detail": " ".join(problems)}, 422)


@app.exception_handler(StaleApprovalError)
@app.exception_handler(InvalidDecisionError)
async def refused_decision(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": "That request has been decided or withdrawn."}, 409)


@app.exception_handler(ThreadBusyError)
async def busy(request: Request, error: ThreadBusyError) -> JSONResponse:
    return JSONResponse({"detail": BUSY}, 503)
