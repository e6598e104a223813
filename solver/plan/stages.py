"""Fuse, place, order and allocate, one after another, feeding back what does not fit."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ...graph.index import Ints
from ..allocate.evaluate import evaluate as evaluate_layout
from ..allocate.methods import METHODS as ALLOCATORS
from ..allocate.packing.methods import PACKERS, pack
from ..allocate.problem import AllocateProblem
from ..fuse.evaluate import evaluate as evaluate_selection
from ..fuse.methods import METHODS as FUSERS
from ..incumbent import Incumbent
from ..judge import Method
from ..place.evaluate import evaluate as evaluate_placement
from ..place.evaluate import running_order
from ..place.grouping import maxima
from ..place.methods import METHODS as PLACERS
from ..run import Run
from ..schedule.evaluate import evaluate as evaluate_order
from ..schedule.methods import METHODS as SCHEDULERS
from .baseline import single_devices
from .evaluate import arena_room, time_cost
from .problem import Kernels, Plan, PlanProblem, Timetable

P = TypeVar("P")
A = TypeVar("A")

_FEEDBACK_ROUNDS = 8
_MEMORY_BISECTIONS = 6
_UNITS = {"fuse": "nanoseconds", "place": "nanoseconds", "schedule": "bytes", "allocate": "bytes"}


@dataclass(frozen=True)
class Report:
    """A stage's own result. Its bound holds only for what the stages before it chose."""

    problem: str
    objective: int | None
    bound: int
    seconds: float

    def to_dict(self) -> dict[str, Any]:
        status = "unknown" if self.objective is None else "optimal" if self.objective == self.bound else "feasible"
        return asdict(self) | {"unit": _UNITS[self.problem], "status": status}


def plan_in_stages(problem: PlanProblem, method: str, best: Incumbent[Plan], run: Run) -> None:
    """Solve each stage by its own method of that name."""
    fusion, report = _stage("fuse", FUSERS[method], evaluate_selection, problem.fuse, run.share(0.25))
    is_for_memory = problem.options.objective == "memory"
    if problem.place.device_count == 1 and not is_for_memory:
        best.raise_bound(fusion.bound, fusion.proof)
    # Fusion can raise the peak, or tie ops to one device.
    is_fused = best.answer is not None and bool(best.answer.timetable.kernels.selection)
    fusion_may_harm = is_for_memory or not is_fused
    if fusion.answer:
        fused = _Attempt(problem, problem.kernels(fusion.answer), method, best, report)
        fused.solve(run.share(0.5 if fusion_may_harm else 1))
        if run.expired or not fusion_may_harm or (best.closed and not is_for_memory):
            return
        report = replace(report, objective=evaluate_selection(problem.fuse, ()))
    _Attempt(problem, problem.kernels(()), method, best, report).solve(run)


def _stage(
    name: str, method: Method[P, A], judge: Callable[[P, A], int], problem: P, run: Run
) -> tuple[Incumbent[A], Report]:
    began = run.elapsed
    found: Incumbent[A] = Incumbent(partial(judge, problem))
    method(problem, found, run)
    return found, Report(name, found.objective, found.bound, run.elapsed - began)


class _Attempt:
    """The stages that follow one choice of fusions."""

    def __init__(
        self, problem: PlanProblem, kernels: Kernels, method: str, best: Incumbent[Plan], fusion: Report
    ) -> None:
        self._problem = problem
        self._kernels = kernels
        self._method = method
        self._best = best
        self._is_for_memory = problem.options.objective == "memory"
        self._allocation = AllocateProblem.of(kernels.model.graph, problem.options)
        self._lean_order = self._allocation.schedule.given_order
        self._reports = {"fuse": fusion}

    def solve(self, run: Run) -> None:
        place = self._kernels.place
        self._find_lean_order(run.share(0.2 if place.device_count > 1 else 0.5))
        if self._is_for_memory and place.device_count > 1:
            self._lower_the_fullest_device(run)
        else:
            self._place_with_feedback(place.memory, run)
        self._fall_back_on_one_device(run)

    def _fall_back_on_one_device(self, run: Run) -> None:
        """One device needs no room for copies."""
        for device in single_devices(self._kernels.place):
            if self._best.answer is not None or run.expired:
                return
            timetable = Timetable.earliest(self._kernels, device, self._lean_order)
            self._reports["place"] = Report("place", timetable.latency, 0, 0)
            self._allocate(timetable, run.share(0.5))

    def _find_lean_order(self, run: Run) -> None:
        """The order with the least peak, were all kernels on one device."""
        scheduler, schedule = SCHEDULERS[self._method], self._allocation.schedule
        found, self._reports["schedule"] = _stage("schedule", scheduler, evaluate_order, schedule, run)
        if found.answer is not None:
            self._lean_order = found.answer

    def _lower_the_fullest_device(self, run: Run) -> None:
        """The placer minimises latency, so bisect on the memory that it may use."""
        memory, best = self._kernels.place.memory, self._best
        self._place_with_feedback(memory, run.share(1 / _MEMORY_BISECTIONS))
        too_little = best.bound - 1
        for left in range(_MEMORY_BISECTIONS, 0, -1):
            if best.objective is None or too_little + 1 >= best.objective or run.expired:
                return
            cap = (too_little + best.objective) // 2
            self._place_with_feedback(np.minimum(memory, cap), run.share(1 / left))
            if best.objective > cap:
                too_little = cap

    def _place_with_feedback(self, memory: Ints, run: Run) -> None:
        """The placer counts only the largest op's activations, so a device's arena can overflow `memory`.

        Such a device then gets what the placer counted there, less the overflow, and the kernels are placed again.
        """
        place = replace(self._kernels.place, memory=memory)
        if self._problem.options.objective == "throughput":
            place = replace(place, objective="throughput")
        for _ in range(_FEEDBACK_ROUNDS):
            found, self._reports["place"] = _stage(
                "place", PLACERS[self._method], evaluate_placement, place, run.share(0.8)
            )
            if found.answer is None:
                return
            device = found.answer.device
            quickest = Timetable.earliest(self._kernels, device, running_order(place, found.answer))
            overflow = self._order_and_allocate(quickest, memory, run.share(0.5))
            if not overflow.any() or run.expired:
                return
            counted = quickest.held + maxima(place.device_count, device, place.footprint)
            place = replace(place, memory=np.where(overflow > 0, counted - overflow, place.memory))

    def _order_and_allocate(self, quickest: Timetable, memory: Ints, run: Run) -> Ints:
        """By device: the least overflow among the orders that serve the objective as well as the placer's does."""
        room = np.minimum(arena_room(self._problem, quickest), memory - quickest.held)
        overflows: list[Ints] = []
        for timetable in self._timetables(quickest, run):
            is_as_good = self._is_for_memory or time_cost(self._problem, timetable) <= time_cost(
                self._problem, quickest
            )
            if is_as_good or min(overflow.sum() for overflow in overflows):
                overflow = np.maximum(self._allocate(timetable, run.share(0.5)).heights - room, 0)
                overflows += [overflow] * is_as_good
        return min(overflows, key=lambda overflow: int(overflow.sum()))

    def _timetables(self, quickest: Timetable, run: Run) -> Iterator[Timetable]:
        yield quickest
        lean = Timetable.earliest(self._kernels, quickest.device, self._lean_order)
        if not np.array_equal(lean.order, quickest.order):
            yield lean
        is_on_one_device = len(np.unique(quickest.device)) == 1
        is_loose = self._reports["allocate"].objective != self._reports["schedule"].bound
        if is_on_one_device and is_loose and not run.expired:
            # An order with the least peak need not be one that packs best.
            found, _ = _stage("allocate", ALLOCATORS[self._method], evaluate_layout, self._allocation, run.share(0.5))
            if found.answer is not None:
                yield Timetable.earliest(self._kernels, quickest.device, found.answer.order)

    def _allocate(self, timetable: Timetable, run: Run) -> Plan:
        began, arenas = run.elapsed, timetable.arenas
        packings = [
            pack(arena.blocks, PACKERS[self._method], run.share(1 / (len(arenas) - number)))
            for number, arena in enumerate(arenas)
        ]
        plan = Plan(timetable, tuple(packing.answer for packing in packings if packing.answer is not None))
        bound = sum(packing.bound for packing in packings)
        self._reports["allocate"] = Report("allocate", int(plan.heights.sum()), bound, run.elapsed - began)
        if (plan.heights <= arena_room(self._problem, timetable)).all():
            self._offer(plan)
        return plan

    def _offer(self, plan: Plan) -> None:
        """Of plans that cost the same, keep the quicker, then the one with smaller arenas, then the later."""
        rival = self._best.answer
        self._best.offer(plan, wins_ties=rival is not None and _tie_break(plan) <= _tie_break(rival))
        if self._best.answer is plan:
            self._best.details["stages"] = [self._reports[stage].to_dict() for stage in _UNITS]


def _tie_break(plan: Plan) -> tuple[int, int]:
    return plan.timetable.latency, int(plan.heights.sum())
