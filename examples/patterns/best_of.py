"""A pattern of your own: write several drafts, and have a judge keep the best.

The models' replies are scripted, so this needs no key.
"""

import json

from agentpatterns.authoring import Pattern, outcome


def make_best_of(writer, judge, *, n=3, **options):
    pattern = Pattern("best_of", **options)
    drafts = pattern.var("drafts", [])

    def draft(ctx):
        result = yield from ctx.run(draft=True)
        if result.status != "ok":
            ctx.keep(result)
            return result.ending()
        ctx[drafts] += [result]
        return "draft" if len(ctx[drafts]) < n else "pick"

    def pick(ctx):
        numbered = {str(number): each for number, each in enumerate(ctx[drafts], 1)}
        listed = json.dumps({number: each.text for number, each in numbered.items()})
        request = [*ctx.messages, ("user", f"The drafts are: {listed}")]
        verdict = yield from ctx.ask(judge, "Reply with the best draft's number.", request)
        best = numbered.get(verdict.text.strip(" .\n"))
        ctx.keep(best or numbered["1"])
        return outcome("ok") if best else outcome("fallback", "no_verdict")

    pattern.node("draft", draft, step=writer, to=["draft", "pick"], max_runs=n, limit="n")
    pattern.node("pick", pick, model_calls=1)
    return pattern.compile()


if __name__ == "__main__":
    from agentpatterns import make_tool_agent_subgraph
    from agentpatterns.testing import ScriptedChatModel

    print("Scripted: the models' replies.\n")
    slogans = ScriptedChatModel(["Bread.", "Baked before you wake", "Buy it"])
    best_of = make_best_of(make_tool_agent_subgraph(slogans, []), ScriptedChatModel(["2"]))
    print(best_of.invoke({"messages": "Write a slogan."})["messages"][-1].text)
