import pytest

from agentpatterns.testing import ScriptedChatModel
from examples import research_report
from examples.research_report import build

GOOD = "## Findings\nTurn it [compost/air, compost/mix].\n## Conclusion\nEasy."


@pytest.mark.parametrize(("length", "is_summarised"), [(500, False), (501, True)])
def test_only_notes_above_500_characters_are_summarised(monkeypatch, length, is_summarised):
    note = "x" * (length - len("[soil] "))
    monkeypatch.setattr(research_report, "SOURCES", {"soil": note})
    draft = "## Findings [soil] ## Conclusion"
    model = ScriptedChatModel(["[soil] In short.", draft] if is_summarised else [draft])
    result = build(model).invoke({"messages": "Soils"})
    assert result["notes"] == ("[soil] In short." if is_summarised else f"[soil] {note}")
    assert model.requests[-1][0].text.endswith(result["notes"])
    assert result["messages"][-1].text == draft


def test_the_subgraph_keeps_its_own_keys():
    result = build(ScriptedChatModel([GOOD])).invoke({"messages": "COMPOST?"})
    assert result["sources"] == ["compost/mix", "compost/air"]
    assert not {"query", "hits", "digest"} & set(result)


def test_a_draft_is_sent_back_with_its_problems():
    model = ScriptedChatModel(["Just turn it.", GOOD.replace("air", "worms"), GOOD])
    result = build(model).invoke({"messages": "compost"})
    assert [message.text for message in result["messages"]] == ["compost", GOOD]
    assert "## Conclusion" in model.requests[1][-1].text
    assert "Cite at least one" in model.requests[1][-1].text
    assert "[compost/worms] is not in the notes" in model.requests[2][-1].text


def test_three_bad_drafts_end_it():
    model = ScriptedChatModel(lambda messages: "Just turn it.")
    result = build(model).invoke({"messages": "compost"})
    assert (result["outcome"]["status"], len(model.requests)) == ("exhausted", 3)
    assert result["messages"][-1].text == "No draft passed the checks."


def test_a_topic_without_sources_gets_no_report(example):
    assert "No source covers that.\nThe sources are: bees/" in example("research_report", "Tax")


def test_a_real_client_summarises_and_drafts(example, provider, model_options):
    draft = "## Findings\nThey dance [bees/dance].\n## Conclusion\nClever."
    provider.script("[bees/dance] They dance.", "They dance.", draft)
    output = example("research_report", *model_options)
    assert output == f"{draft}\n\n[notes: 24 characters | attempts: 2]\n"


def test_an_empty_summary_leaves_the_notes_as_they_were():
    model = ScriptedChatModel(["", "## Findings [bees/dance] ## Conclusion"])
    build(model).invoke({"messages": "bees"})
    assert research_report.SOURCES["bees/dance"] in model.requests[-1][0].text
