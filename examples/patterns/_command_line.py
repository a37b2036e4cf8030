import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from langchain_core.language_models import BaseChatModel

from examples._support import add_model_options, chosen_model, one_line


@contextmanager
def model_or(scripted: BaseChatModel, description: str | None) -> Iterator[BaseChatModel]:
    """The model that `--model` names, whose errors take one line, or else the scripted one."""
    parser = argparse.ArgumentParser(description=description)
    add_model_options(parser)
    args = parser.parse_args()
    if (model := chosen_model(args)) is None:
        print("The model's replies are scripted. For real ones, pass --model PROVIDER:NAME.\n")
        yield scripted
        return
    try:
        yield model
    except Exception as error:  # the providers' packages share no base class
        raise SystemExit(f"error: {args.model} failed: {one_line(error)}") from None
