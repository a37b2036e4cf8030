"""The model that an example runs on: the one that `--model` names, or a stand-in."""

import argparse
import os
from types import ModuleType
from typing import Any

from langchain_core.language_models import BaseChatModel

from agentpatterns.testing import ScriptedChatModel


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")


def chosen_model(args: argparse.Namespace, **settings: Any) -> BaseChatModel | None:
    """The model that the options name, if any. `settings` go to its client."""
    if args.model is None:
        if args.base_url is not None:
            raise ValueError("--base-url needs --model, such as --model openai:NAME.")
        return None
    provider, _, name = args.model.partition(":")
    if not (provider and name):
        raise ValueError(f"--model takes PROVIDER:NAME, not {args.model!r}.")
    if args.base_url is not None and not args.base_url.startswith(("http://", "https://")):
        raise ValueError("--base-url must start with http:// or https://.")

    if args.base_url:
        settings["base_url"] = args.base_url
    key = f"{provider.upper()}_API_KEY"
    if provider in ("openai", "anthropic") and not os.environ.get(key):
        if not args.base_url:
            raise ValueError(f"set {key} to use {args.model}.")
        settings["api_key"] = "none"  # the clients insist on a key, which a local server ignores

    from langchain.chat_models import init_chat_model  # slow to import, and seldom needed

    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **settings)
    except Exception as error:  # the providers' packages share no base class
        raise ValueError(f"cannot use {args.model}: {error}") from error
    return model


def model_or_stand_in(
    args: argparse.Namespace, stand_in: ModuleType, **settings: Any
) -> BaseChatModel:
    """The chosen model. Without one, say what is scripted and give the stand-in.

    A stand-in is a module whose `reply(messages)` answers and whose docstring says how.
    """
    if model := chosen_model(args, **settings):
        return model
    about = " ".join((stand_in.__doc__ or "").split())
    print(f"Scripted: {about} For a real model, pass --model.\n", flush=True)
    return ScriptedChatModel(stand_in.reply)
