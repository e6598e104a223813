"""A bound on time that needs no matches: fusion saves traffic and launches, but never FLOPs."""

from ...graph.hardware import DEFAULT_SPEED
from ...graph.index import Ints, ints
from ...graph.units import NANOSECONDS_PER_SECOND
from .problem import PlanProblem


def arithmetic_bound(problem: PlanProblem) -> int:
    """The work shared evenly or, for latency, that of the longest path. A rule's own `cost` can beat both."""
    place = problem.place
    if any(rule.cost is not None for rule in problem.model.rules):
        return 0
    least = _least_times(problem)
    shared = -(-int(least.sum()) // place.device_count)
    if problem.options.objective != "latency":
        return shared
    own, end = least.tolist(), least.tolist()
    for source, target in zip(place.edge_source.tolist(), place.edge_target.tolist(), strict=True):
        end[target] = max(end[target], end[source] + own[target])
    return max([shared, *end])


def _least_times(problem: PlanProblem) -> Ints:
    """By op. Rounded down, since a kernel's time is rounded up only once."""
    speed = max(device.speed or DEFAULT_SPEED for device in problem.model.hardware.devices)
    quickest: Ints = problem.place.time.min(axis=1)
    pairs = zip(problem.model.graph.ops, quickest.tolist(), strict=True)
    return ints(min(time, op.work * NANOSECONDS_PER_SECOND // speed) for op, time in pairs)
