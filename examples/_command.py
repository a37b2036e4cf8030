"""Running an example as a command: its arguments, and errors that take one line."""

import argparse
import io
import logging
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from examples._model import add_model_options


class Parser(argparse.ArgumentParser):
    """Takes `--model` and `--base-url`, and shows an example's docstring as its help."""

    def __init__(self, module: str, description: str | None) -> None:
        super().__init__(
            f"python -m examples.{module}",
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        add_model_options(self)

    def error(self, message: str) -> NoReturn:
        raise SystemExit(f"error: {_one_line(message)}. See --help.")


def text(argument: str) -> str:
    """The type of an argument that must not be blank."""
    if not argument.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return argument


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
    return " ".join(str(error).split()) or type(error).__name__
