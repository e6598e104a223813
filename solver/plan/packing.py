"""Offsets for a timetable. A search lasts only as long as a lower arena would serve the objective."""

from functools import partial
from itertools import islice

import numpy as np

from ...graph.index import Ints
from ..allocate.packing.methods import PACKERS, pack
from ..allocate.packing.problem import Blocks, Offsets
from ..allocate.packing.quick import quick_pack
from ..incumbent import Incumbent
from ..run import Run
from .evaluate import arena_room, charged_bytes, cost, time_cost
from .problem import Plan, PlanProblem, Timetable

_PROMOTED_BLOCKS = 30_000
"""Rounds of promotion, times the blocks in each."""
_MOST_PROMOTIONS = 100
_MOST_QUICKLY_REORDERED = 15_000
"""Blocks. Packing them in another order takes quadratic time."""


def live_peaks(timetable: Timetable) -> Ints:
    return np.array([arena.blocks.live_peak for arena in timetable.arenas], np.int64)


def enough_room(problem: PlanProblem, timetable: Timetable) -> Ints:
    """By device: the arena below which the objective gains nothing."""
    room = arena_room(problem, timetable)
    if problem.is_for_bytes:
        return np.minimum(room, cost(problem, timetable, live_peaks(timetable)) - charged_bytes(problem, timetable))
    return room


def packed(timetable: Timetable, enough: Ints, method: str, run: Run) -> Plan:
    """The plan may overflow."""
    offsets = []
    for number, (arena, height) in enumerate(zip(timetable.arenas, enough.tolist(), strict=True)):
        packing = pack(arena.blocks, partial(_pack_within, height, method), run.share(1 / (len(enough) - number)))
        assert packing.answer is not None
        offsets.append(packing.answer)
    return Plan(timetable, tuple(offsets))


def fits(problem: PlanProblem, plan: Plan) -> bool:
    return bool((plan.heights <= arena_room(problem, plan.timetable)).all())


def offer(problem: PlanProblem, plan: Plan, best: Incumbent[Plan]) -> None:
    """If it fits. Of plans that cost the same, keep the quicker, then the one with smaller arenas."""

    def rank(plan: Plan) -> tuple[int, int, int, int]:
        timetable, heights = plan.timetable, plan.heights
        return cost(problem, timetable, heights), time_cost(problem, timetable), timetable.latency, int(heights.sum())

    if fits(problem, plan) and (best.answer is None or rank(plan) < rank(best.answer)):
        best.offer(plan, wins_ties=True)


def _pack_within(height: int, method: str, blocks: Blocks, best: Incumbent[Offsets], run: Run) -> None:
    quick_pack(blocks, best, run)
    run = run.until(lambda: best.closed or best.objective is None or best.objective <= height or best.bound > height)
    if run.expired or (method == "fast" and len(blocks) > _MOST_QUICKLY_REORDERED):
        return
    with run.start_up():
        from ..allocate.packing.promote import promotions, try_orders
    try_orders(blocks, best, run)
    for _ in islice(promotions(blocks, best, run, 0), min(_MOST_PROMOTIONS, _PROMOTED_BLOCKS // len(blocks))):
        if run.expired:
            return
    if method != "fast" and not run.expired:
        PACKERS[method](blocks, best, run)
