"""Drives the CP-SAT model: solve, turn the answer into an order, add that order's worst step, and solve again.

This module imports CP-SAT, so import it inside `with run.start_up():`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ...graph.index import Ints
from ..cpsat import TooLargeError
from ..incumbent import CUT, Incumbent, Proof
from ..run import Run
from .cpsat import CriticalStepsModel
from .evaluate import memory_by_step
from .problem import Order, ScheduleProblem

if TYPE_CHECKING:
    from .precedences import Precedences

Polish = Callable[[Order, Ints], Order]
"""Improves an order without moving an op out of its phase, which is given by step."""

_FIRST_WORK = 2.0


def critical_step_rounds(
    problem: ScheduleProblem,
    best: Incumbent[Order],
    run: Run,
    workers: int,
    polish: Polish = lambda order, _: order,
    learn: Callable[[], "Precedences | None"] = lambda: None,
) -> Iterator[None]:
    """Each round adds a step or doubles the work, so given time the incumbent is proved."""
    cut = best.strongest(CUT)
    critical = [problem.op_names.index(cut[1].facts["op"])] if cut else []
    model, order, work = CriticalStepsModel(problem), best.answer, _FIRST_WORK
    while order is not None and not best.closed and not run.expired:
        if (known := learn()) is not model.known:
            model = CriticalStepsModel(problem, known)
        critical += _worst_other_step(problem, order, critical, best.bound)
        for op in critical[len(model.steps) :]:
            if run.expired:
                return
            model.add_step(op)
        start = order if best.answer is None else best.answer
        model.stay_near(start)
        limit = int(memory_by_step(problem, start).max()) - problem.unit
        proof = _proof([problem.op_names[op] for op in critical])
        try:
            outcome = model.minimize(best.bound, limit, run, work, workers, partial(best.raise_bound, proof=proof))
        except TooLargeError:
            return
        if outcome.status == "infeasible":
            return
        if outcome.status != "optimal":
            work *= 2
        if outcome.solution and not best.closed:
            phase = model.phases(outcome.solution)
            order = start[np.argsort(phase[start], kind="stable")]
            order = polish(order, phase[order])
            best.offer(order)
        yield


def _worst_other_step(problem: ScheduleProblem, order: Order, critical: list[int], bound: int) -> list[int]:
    """Its op, unless it stays within the bound."""
    memory = memory_by_step(problem, order)
    memory[np.isin(order, critical)] = 0
    return [int(order[memory.argmax()])] if memory.max() > bound else []


def _proof(ops: list[str]) -> Proof:
    reason = f"CP-SAT showed that no order keeps {len(ops)} critical steps and their dependencies below that"
    return Proof("cpsat", reason, {"ops": ops})
