"""`assert_survives` on every factory, and on nests of them. It needs no server, but it is slow."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agentpatterns as ap
from agentpatterns.testing import ScriptedChatModel, assert_survives
from tests.approval.kit import APPROVE
from tests.contract.factories import STEPS, WORK, order
from tests.core.builder.test_authoring import best_of, picking
from tests.core.turns.kit import Shop
from tests.patterns.test_planner import plan, step
from tests.support import parent, user

pytestmark = pytest.mark.timeout(600)


def survives(build, resume=None):
    def setup(**storage):
        shops.append(shop := Shop())
        return build(shop, **storage), shop.charges

    shops = []
    assert_survives(setup, order(), resume=resume)
    assert shops[0].charges


@pytest.mark.parametrize("name", STEPS)
def test_an_agent_as_the_step_of_each_factory(name):
    survives(lambda shop, **storage: STEPS[name].build(shop.agent(), **storage))


@pytest.mark.parametrize("name", [name for name in WORK if name not in STEPS])
def test_an_agent_that_the_work_of_each_other_factory_invokes(name):
    def build(shop, **storage):
        return WORK[name].build(lambda: shop.agent().invoke(user("Buy")) and "Done.", **storage)

    survives(build)


def test_a_foreign_agent_under_a_hand_written_root():
    survives(lambda shop, **o: parent(a=ap.with_recovery(shop.foreign_agent()), **o))


def test_a_reviewed_tool():
    survives(lambda shop, **o: shop.agent(interrupt_on={"charge": True}, **o), APPROVE)


@pytest.mark.parametrize("mode", ["interrupt", "pending"])
def test_an_approved_agent(mode):
    def build(shop, **storage):
        gate = ap.make_approval_gate(shop.agent(), mode=mode)
        return ap.with_budget(gate, ap.Budget(model_calls=9), **storage)

    survives(build, APPROVE)


def test_a_pattern_that_a_user_wrote():
    survives(lambda shop, **storage: best_of(2, shop.agent(), picking(1), **storage))


def test_a_plan_whose_steps_run_together_and_need_an_approval():
    def plan_then_reply(seen):
        steps = [step("a"), step("b"), step("c", "a", "b", agent="gate")]
        return "Done." if '"result"' in seen[-1].text else plan(*steps)

    def build(shop, **storage):
        agents = {"work": shop.agent(), "gate": ap.make_approval_gate(shop.agent())}
        routes = {name: ap.Route(agent) for name, agent in agents.items()}
        return ap.make_planner(ScriptedChatModel(plan_then_reply), routes, **storage)

    survives(build, APPROVE)


def test_a_form_in_a_router_in_a_budget():
    def build(shop, **storage):
        route = ap.Route(STEPS["form"].build(shop.agent()), when=".")
        router = ap.make_router(None, {"form": route}, fallback="?")
        return ap.with_budget(router, ap.Budget(model_calls=9), **storage)

    survives(build)


@settings(max_examples=4)
@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=2, max_size=3, unique=True))
def test_generated_nests(names):
    def build(shop, **storage):
        step = shop.agent()
        for name in names[1:]:
            step = STEPS[name].build(step)
        return STEPS[names[0]].build(step, **storage)

    survives(build)
