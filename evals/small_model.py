"""A real and very bad chat model in every seat: whatever it says, each run must end properly."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel
from transformers import AutoModelForCausalLM, AutoTokenizer

from agentpatterns import Route, make_retrieval_branch, make_retry_loop, make_router, worst_case
from docs.tooling.results import write_results
from evals.data import Data
from evals.retrieval import MIN_SCORE, index, sample

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_NEW_TOKENS = 48
RUNS = 5

APOLOGY = "Sorry, I cannot help with that."
ROUTES = {
    "banking": "Accounts, transfers and bills",
    "travel": "Flights, hotels and visas",
    "kitchen_and_dining": "Recipes and restaurants",
}


class SmallChatModel(BaseChatModel):
    """Greedy decoding with transformers. It counts its calls, and says when it was cut off."""

    tokenizer: Any
    network: Any
    calls: int = 0

    @property
    def _llm_type(self) -> str:
        return "transformers"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        self.calls += 1
        prompt = self.tokenizer.apply_chat_template(
            convert_to_openai_messages(messages), add_generation_prompt=True, return_tensors="pt"
        )
        [tokens] = self.network.generate(**prompt, max_new_tokens=MAX_NEW_TOKENS, do_sample=False)
        written = tokens[prompt["input_ids"].shape[1] :]
        finish = "stop" if written[-1] == self.tokenizer.eos_token_id else "length"
        text = self.tokenizer.decode(written, skip_special_tokens=True)
        reply = AIMessage(text, response_metadata={"finish_reason": finish})
        return ChatResult(generations=[ChatGeneration(message=reply)])


class Ticket(BaseModel):
    priority: Literal["low", "high"]


@dataclass
class Trial:
    """A graph, the conversations to put to it, the statuses that it may end in, and what it did."""

    name: str
    graph: CompiledStateGraph
    conversations: list[list[Any]]
    allowed: set[str]
    endings: Counter[str] = field(default_factory=Counter)
    most_calls: int = 0
    faults: list[str] = field(default_factory=list)

    def run(self, model: SmallChatModel) -> None:
        for messages in self.conversations:
            model.calls = 0
            state = self.graph.invoke({"messages": messages})
            status, reason = state["outcome"]["status"], state["outcome"]["reason"]
            self.endings[f"`{status}`" + (f" ({reason})" if reason else "")] += 1
            self.most_calls = max(self.most_calls, model.calls)
            found = self._faults(state["outcome"], state["messages"][len(messages) :], model.calls)
            self.faults += [f"{self.name}, given {messages[-1]!r}: {fault}" for fault in found]

    def _faults(self, outcome: dict, added: list[BaseMessage], calls: int) -> Iterator[str]:
        said = "".join(message.text for message in added)
        if calls > worst_case(self.graph).model_calls:
            yield f"made {calls} model calls"
        if outcome["status"] not in self.allowed:
            yield f"ended {outcome['status']}"
        if len(added) != 1 or not isinstance(added[0], AIMessage) or not said.strip():
            yield f"added {added!r}, not one reply"
        if (outcome["status"] == "ok") == (said == APOLOGY):
            yield f"ended {outcome['status']} and said {said!r}"
        if any(message.response_metadata.get("finish_reason") == "length" for message in added):
            yield "published a reply that was cut off"
        given = range(1, len(outcome.get("sources", ())) + 1)
        if given and any(int(number) not in given for number in re.findall(r"\[(\d+)\]", said)):
            yield f"cited a passage that it was not given: {said!r}"

    def row(self) -> str:
        endings = ", ".join(f"{count} {ending}" for ending, count in self.endings.most_common())
        calls = f"{self.most_calls} of {worst_case(self.graph).model_calls}"
        return f"| {self.name} | {endings} | {calls} | {len(self.faults)} |"


def is_brief(text: str, state: Any) -> str | None:
    return "Use at most twenty words." if len(text.split()) > 20 else None


def trials(model: SmallChatModel, data: Data) -> list[Trial]:
    requests = [[text] for text, _ in sample(data.clinc.in_scope, RUNS)]
    routes = {name: Route(f"This is {name}.", about) for name, about in ROUTES.items()}

    squad = data.squad
    questions = [[question.text] for question in sample(squad.answerable, RUNS)]
    follow_ups = [[*first, ("ai", "I see."), "And why was that?"] for first in questions]
    notes = {"retriever": index(squad), "k": 2, "on_abstain": APOLOGY}
    answers, retries = {"ok", "abstained", "failed"}, {"ok", "exhausted"}
    return [
        Trial("Router", make_router(model, routes, fallback=APOLOGY), requests, {"ok", "fallback"}),
        Trial(
            "Retry loop, twenty words",
            make_retry_loop(model, is_brief, on_exhausted=APOLOGY),
            requests,
            retries,
        ),
        Trial(
            "Retry loop, JSON",
            make_retry_loop(model, Ticket, on_exhausted=APOLOGY),
            requests,
            retries,
        ),
        Trial(
            "Retrieval",
            make_retrieval_branch(model, min_score=MIN_SCORE, **notes),
            questions,
            answers,
        ),
        Trial(
            "Retrieval, with citations",
            make_retrieval_branch(model, require_citations=True, **notes),
            questions,
            answers,
        ),
        Trial(
            "Retrieval, a follow-up, graded",
            make_retrieval_branch(model, grade=model, **notes),
            follow_ups,
            answers,
        ),
    ]


REPORT = """\
`{model}` writes every label, query, verdict and answer, greedily and in at
most {tokens} tokens. Each row is {runs} seeded messages from CLINC150 (Larson et al., 2019) or, for
retrieval, SQuAD 2.0 (Rajpurkar, Jia and Liang, 2018). This tests the patterns, not the answers:
`ok` does not mean right. A fault is a run that exceeds `worst_case`, ends in a status that is not
the pattern's or does not match its reply, adds anything but one reply, or publishes a cut-off
reply or a citation of a passage that was not given.

| Pattern | Outcomes | Most model calls, of the bound | Faults |
|---|---|--:|--:|
{rows}
"""


def main(data: Data) -> bool:
    """Write the results, and say if every run was free of faults."""
    torch.set_num_threads(1)
    model = SmallChatModel(
        tokenizer=AutoTokenizer.from_pretrained(MODEL),
        network=AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32),
    )
    done = trials(model, data)
    for trial in done:
        trial.run(model)
    rows = "\n".join(trial.row() for trial in done)
    report = REPORT.format(model=MODEL, tokens=MAX_NEW_TOKENS, runs=RUNS, rows=rows)
    write_results("evaluations.md", "small_model", report)
    faults = [fault for trial in done for fault in trial.faults]
    print(report, *faults, sep="\n")
    return not faults
