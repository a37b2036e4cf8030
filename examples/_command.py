"""What the examples share as commands: a parser, the choice of model, and one-line errors."""

import argparse
import io
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

from langchain_core.language_models import BaseChatModel

from agentpatterns.testing import ScriptedChatModel
from examples._support import add_model_options, chosen_model, one_line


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
        raise SystemExit(f"error: {' '.join(message.split())}. See --help.")


def text(argument: str) -> str:
    """The type of an argument that must not be blank."""
    if not argument.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return argument


def model_or_stand_in(args: argparse.Namespace, stand_in: ModuleType) -> BaseChatModel:
    """The model that the options name. Without one, say what is scripted and give the stand-in.

    A stand-in is a module whose `reply(messages)` answers and whose docstring says how.
    """
    if model := chosen_model(args):
        return model
    about = " ".join((stand_in.__doc__ or "").split())
    print(f"Scripted: {about} For a real model, pass --model.\n", flush=True)
    return ScriptedChatModel(stand_in.reply)


def run(main: Callable[[], None]) -> None:
    """Run a command. `python -X dev` keeps the traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a user's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except KeyboardInterrupt:
        print(file=sys.stderr)
        raise SystemExit(130) from None
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        raise SystemExit(f"error: {one_line(error)}") from None
