"""Research report: a subgraph with its own keys, a step that may be skipped, a validated draft.

    topic -> research (search -> compile) -> summarise, above 500 characters -> draft, 3 attempts

The search covers the few sources in this file: bees, honey and compost.

    python -m examples.research_report
    python -m examples.research_report compost --model openai:NAME
"""

import re
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from agentpatterns import PatternState, Route, make_pipeline, make_retry_loop, wrap_foreign_subgraph
from examples._command import Parser, run, text
from examples._model import model_or_stand_in
from examples.stand_ins import research_report as stand_in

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


def main() -> None:
    parser = Parser("research_report", __doc__)
    parser.add_argument("topic", nargs="?", type=text, default="How bees live", metavar="TOPIC")
    args = parser.parse_args()
    result = build(model_or_stand_in(args, stand_in)).invoke({"messages": args.topic})
    print(result["messages"][-1].text)
    if draft := result["outcomes"].get("draft"):
        print(f"\n[notes: {len(result['notes'])} characters | attempts: {draft['attempts']}]")
    else:
        print("The sources are:", ", ".join(SOURCES))


if __name__ == "__main__":
    run(main)
