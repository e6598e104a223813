"""Adds to a proof that nothing fits the constraints that are to blame.

A constraint is cleared only if the problem is refuted without it too, so the rest do conflict, however soon time runs
out. Each trial poses a whole problem, since a pin also decides which fusions are legal and where an input is held.
"""

from dataclasses import replace

from ...model import Model
from ..incumbent import Incumbent, Proof
from ..run import Run
from .baseline import baseline
from .bounds import quick_bound
from .demands import Demand, demands_of, without
from .evaluate import evaluate
from .joint.goal import any_plan
from .joint.search import PROVABLE_CHOICES, is_within, solve_jointly
from .problem import Plan, PlanProblem

_SHARE_OF_A_TRIAL = 0.3


def explain(model: Model, problem: PlanProblem, refutation: Proof, run: Run) -> Proof:
    demands = list(demands_of(model, problem.options))
    blamed = demands
    pending = _halves(demands)
    while pending and not run.expired:
        suspects = set(pending[-1])
        rest = [demand for demand in blamed if demand not in suspects]
        lifted = set(demands).difference(rest)
        if rest and _is_refuted(without(model, problem.options, lifted), run.share(_SHARE_OF_A_TRIAL)):
            blamed = rest
            pending.pop()
        else:
            pending += _halves(pending.pop())
    return replace(refutation, facts={**refutation.facts, "conflict": [demand.text for demand in blamed]})


def _halves(items: list[Demand]) -> list[list[Demand]]:
    """The first half last, since it is taken first. None for a single item."""
    return [items[len(items) // 2 :], items[: len(items) // 2]] if len(items) > 1 else []


def _is_refuted(problem: PlanProblem, run: Run) -> bool:
    def is_free(plan: Plan) -> int:
        evaluate(problem, plan)
        return 0

    if baseline(problem) is not None:
        return False
    bounded: Incumbent[Plan] = Incumbent(is_free)
    quick_bound(problem, bounded, run)
    if bounded.refutation or not is_within(problem, PROVABLE_CHOICES, run):
        return bool(bounded.refutation)
    found: Incumbent[Plan] = Incumbent(is_free)
    solve_jointly(problem, any_plan(problem), found, run)
    return bool(found.refutation)
