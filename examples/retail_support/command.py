"""What makes a command: its options, its model, its printing, and errors that take one line."""

import argparse
import io
import logging
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from langchain_core.language_models import BaseChatModel


class Parser(argparse.ArgumentParser):
    """Takes `--model` and `--base-url`, and shows a docstring as its help."""

    def __init__(self, module: str, description: str | None) -> None:
        super().__init__(
            f"python -m {module}",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        self.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
        self.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")

    def error(self, message: str) -> NoReturn:
        raise SystemExit(f"error: {_one_line(message)}. See --help.")


def text(argument: str) -> str:
    """The type of an argument that must not be blank."""
    if not argument.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return argument


def chosen_model(args: argparse.Namespace, **settings: Any) -> BaseChatModel | None:
    """The model that `--model` names, if any. `settings` go to its client."""
    if args.model is None:
        if args.base_url:
            raise ValueError("--base-url needs --model, such as --model openai:NAME.")
        return None
    from langchain.chat_models import init_chat_model  # slow to import, and seldom needed

    server = {"base_url": args.base_url} if args.base_url else {}
    return init_chat_model(args.model, **server, **settings)


def echo(*parts: object, **options: Any) -> None:
    """`print`, with no way for a user's or a model's text to control the terminal."""
    print(*map(_plain, parts), **options)


def run(main: Callable[[], None]) -> None:
    """Run a command. `python -X dev` keeps the tracebacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a user's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.flags.dev_mode:
        handler = logging.StreamHandler()
        handler.setFormatter(_NoTraceback())
        logging.basicConfig(handlers=[handler])
    try:
        main()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        raise SystemExit(130) from None
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        raise SystemExit(f"error: {_one_line(error)}") from None


class _NoTraceback(logging.Formatter):
    """For the errors that a pattern handles, and logs."""

    def formatException(self, ei: Any) -> str:
        return f"error: {_one_line(ei[1])}"


def _one_line(error: object) -> str:
    return _plain(" ".join(str(error).split())) or type(error).__name__


def _plain(text: object) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))
