"""What makes a command of each file here, so that the file can be just its example."""

from collections.abc import Callable
from typing import Any

from examples._command import Parser, run
from examples._model import chosen_model

SCRIPTED = "Scripted: the model's replies. For a real model, pass --model.\n"


def main(name: str, about: str | None, scripted: Any, show: Callable[[Any], None]) -> None:
    """Call `show` with the model that `--model` names, or else with the scripted one."""

    def command() -> None:
        model = chosen_model(Parser(f"patterns.{name}", about).parse_args())
        if model is None:
            print(SCRIPTED)
        show(model or scripted)

    run(command)
