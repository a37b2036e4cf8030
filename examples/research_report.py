"""Research report: a subgraph with its own keys, a step that may be skipped, a validated draft.

    topic -> research (search -> compile) -> summarise, above 500 characters -> draft, 3 attempts

The search covers the few sources in this file: bees, honey and compost.

    python research_report.py
    python research_report.py compost --model openai:NAME
"""

import argparse
import re
import sys
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import PatternState, Route, make_pipeline, make_retry_loop, wrap_foreign_subgraph
from agentpatterns.testing import ScriptedChatModel

LONG_NOTES = 500
SUMMARISE = "Shorten these notes by half. Keep each source's [name] beside what it says."
WRITE = (
    "Write a short report on the user's topic from these notes alone, under the headings "
    "'## Findings' and '## Conclusion'. Cite sources as [name]."
)
SOURCES = {
    "bees/colony": "A summer colony has tens of thousands of workers. Nearly all of them are "
    "daughters of one queen, who can lay more than a thousand eggs in a day.",
    "bees/dance": "Foragers dance to show where flowers are. The angle of the dance gives the "
    "direction from the sun, and its length gives the distance.",
    "bees/winter": "In winter the colony clusters for warmth. The workers shiver their flight "
    "muscles to make heat, and live on their stores until spring.",
    "bees/honey": "Honey is nectar with most of its water fanned away. With so little water left, "
    "yeasts cannot grow in it, so a sealed comb keeps for years.",
    "compost/mix": "A heap needs both green and brown material. Too much green turns it to slime.",
    "compost/air": "Turning a heap lets air in. It then rots faster, and does not smell.",
}


class Research(TypedDict):
    """The state of a graph that was written for another program, and has no `messages`."""

    query: str
    hits: list[str]
    digest: str


def keywords(phrase: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", phrase.lower())}


def search(state: Research) -> dict[str, list[str]]:
    wanted = keywords(state["query"])
    return {"hits": [name for name in SOURCES if keywords(name) & wanted]}


def compile_digest(state: Research) -> dict[str, str]:
    return {"digest": "\n".join(f"[{name}] {SOURCES[name]}" for name in state["hits"])}


class Report(PatternState):
    notes: str
    sources: list[str]


def has_sections(draft: str, state: Report) -> list[str]:
    headings = ("## Findings", "## Conclusion")
    return [f"Add a section headed '{h}'." for h in headings if h.lower() not in draft.lower()]


def cites_its_sources(draft: str, state: Report) -> list[str]:
    cited = re.findall(r"[^\s,;]+", " ".join(re.findall(r"\[([^\[\]]+)\]", draft)))
    if not cited:
        return ["Cite at least one source, as [name]."]
    return [f"[{name}] is not in the notes." for name in cited if name not in state["sources"]]


def build(model: BaseChatModel) -> CompiledStateGraph[Any]:
    researcher = StateGraph(Research).add_sequence([search, compile_digest])
    research = wrap_foreign_subgraph(
        researcher.add_edge(START, "search").compile(),
        to_child=lambda state: {"query": state["messages"][-1].text},
        from_child={"notes": "digest", "sources": "hits"},
    )

    def summarise(state: Report) -> dict[str, str]:
        summary = model.invoke([("system", SUMMARISE), ("user", state["notes"])]).text
        return {"notes": summary.strip() or state["notes"]}

    draft = make_retry_loop(
        model,
        [has_sections, cites_its_sources],
        max_attempts=3,
        system_prompt=lambda state: f"{WRITE}\n\n{state['notes']}",
        on_exhausted="No draft passed the checks.",
        state_schema=Report,
    )
    return make_pipeline(
        {
            "research": research,
            "summarise": Route(summarise, when=lambda state: len(state["notes"]) > LONG_NOTES),
            "draft": Route(draft, when=lambda state: bool(state["sources"])),
            "give_up": Route("No source covers that.", when=lambda state: not state["sources"]),
        },
        state_schema=Report,
    )


def stand_in(messages: list[BaseMessage]) -> str:
    """Plays the model when there is no real one.

    The summary keeps each note's first sentence. The draft lists the notes, and at first
    forgets its conclusion, so that you see it sent back.
    """
    task, request, *retries = (message.text for message in messages)
    if task.startswith("Shorten"):
        return "\n".join(note.partition(". ")[0] + "." for note in request.splitlines())
    notes = re.findall(r"^(\[.+?\]) (.+)", task, re.MULTILINE)
    findings = "## Findings\n" + "\n".join(f"- {fact} {source}" for source, fact in notes)
    return (
        f"{findings}\n\n## Conclusion\nThat is all that the sources say." if retries else findings
    )


def chosen_model(args: argparse.Namespace) -> BaseChatModel:
    if not args.model:
        print("Scripted: the first draft fails on purpose. For a real model, pass --model.\n")
        return ScriptedChatModel(stand_in)
    from langchain.chat_models import init_chat_model  # the stand-in needs no `langchain`

    server = {"base_url": args.base_url} if args.base_url else {}
    return init_chat_model(args.model, **server)


def plain(text: object) -> str:
    """Escape the characters with which a user's or a model's text could control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], str(text))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", metavar="PROVIDER:NAME", help="a real chat model to use")
    parser.add_argument("--base-url", metavar="URL", help="the model's server, if it is your own")
    parser.add_argument("topic", nargs="?", default="How bees live", metavar="TOPIC")
    args = parser.parse_args()
    if not args.topic.strip():
        parser.error("the topic is empty")
    result = build(chosen_model(args)).invoke({"messages": args.topic})
    print(plain(result["messages"][-1].text))
    if draft := result["outcomes"].get("draft"):
        print(f"\n[notes: {len(result['notes'])} characters | attempts: {draft['attempts']}]")
    else:
        print("The sources are:", ", ".join(SOURCES))


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a character
    try:
        main()
    except Exception as error:  # the providers' packages share no base class
        raise SystemExit(f"error: {plain(error)}") from None
