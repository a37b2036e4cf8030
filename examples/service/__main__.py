"""Start the service. The chat is at / and the reviewer's inbox is at /inbox."""

import argparse
import asyncio
import os

import uvicorn

from .agent import chosen_model
from .storage import create_tables

parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
parser.add_argument(
    "--db",
    default=os.environ.get("SERVICE_DB", "service.db"),
    help="a SQLite file or postgresql://...; by default SERVICE_DB, or else service.db",
)
parser.add_argument(
    "--model",
    default=os.environ.get("SERVICE_MODEL", ""),
    help="such as openai:NAME; by default SERVICE_MODEL, or else a script",
)
parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
parser.add_argument("--workers", type=int, default=1, help="how many processes serve requests")
args = parser.parse_args()

try:
    chosen_model(args.model)  # so that a wrong name or a missing key is reported once
    asyncio.run(create_tables(args.db))
except Exception as error:  # drivers and providers share no base class
    raise SystemExit(f"error: {error}") from None
if not args.model:
    print("Scripted: keywords stand in for the model. For a real one, pass --model.", flush=True)

os.environ.update(SERVICE_DB=args.db, SERVICE_MODEL=args.model)  # each worker reads these
uvicorn.run(f"{__package__}.app:app", host=args.host, port=args.port, workers=args.workers)
