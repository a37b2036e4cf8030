"""The `--model` and `--base-url` options that every example takes."""

import argparse
import os
from typing import Any

from langchain_core.language_models import BaseChatModel


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")


def chosen_model(args: argparse.Namespace) -> BaseChatModel | None:
    """The model that the options name, if any. If it cannot be used, exit and say why."""
    if args.model is None:
        if args.base_url is not None:
            raise SystemExit("error: --base-url needs --model, such as --model openai:NAME.")
        return None
    provider, _, name = args.model.partition(":")
    if not (provider and name):
        raise SystemExit(f"error: --model takes PROVIDER:NAME, not {args.model!r}.")
    if args.base_url is not None and not args.base_url.startswith(("http://", "https://")):
        raise SystemExit("error: --base-url must start with http:// or https://.")

    settings: dict[str, Any] = {"base_url": args.base_url} if args.base_url else {}
    key = f"{provider.upper()}_API_KEY"
    if provider in ("openai", "anthropic") and not os.environ.get(key):
        if not args.base_url:
            raise SystemExit(f"error: set {key} to use {args.model}.")
        settings["api_key"] = "none"  # the clients insist on a key, which a local server ignores

    from langchain.chat_models import init_chat_model  # slow to import, and seldom needed

    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **settings)
    except Exception as error:  # the providers' packages share no base class
        raise SystemExit(f"error: cannot use {args.model}: {one_line(error)}") from None
    return model


def one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__
