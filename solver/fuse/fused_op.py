"""A match's kernel as an ordinary op, so that one cost model serves fused and unfused graphs."""

from collections.abc import Container
from dataclasses import replace

from ...graph.costs import op_time, stated_time
from ...graph.op import ANY_DEVICE, Op, OpClass
from ...rules.guards import stated_cost
from ...rules.match import Match
from .problem import FuseProblem

_HEAVIEST_FIRST: tuple[OpClass, ...] = ("control", "opaque", "contraction", "reduction", "elementwise", "movement")


def fused_op(problem: FuseProblem, match: Match, needed: Container[str]) -> Op:
    """The match's kernel, writing its roots' results and those inner ones that are `needed`."""
    wiring = problem.wiring
    members = [problem.graph.ops[op] for op in match.members]
    inner = wiring.inner_results(match)
    results = [name for op in match.ops[::-1] for name in wiring.writes[op] if name in needed or name not in inner]
    work, scratch, classes = 0, 0, set()
    is_pure, is_backward, has_times = True, False, False
    for op in members:
        work += op.work
        scratch += op.scratch
        classes.add(op.op_class)
        is_pure &= op.pure
        is_backward |= op.backward
        has_times |= bool(op.times)
    kernel = Op(
        kind=match.rule,
        inputs=wiring.inputs_of(match),
        results=tuple(results),
        op_class=next(filter(classes.__contains__, _HEAVIEST_FIRST)),
        work=work,
        scratch=scratch,
        pure=is_pure,
        backward=is_backward,
    )
    if (cost := stated_cost(problem.rule_of(match), match)) is not None:
        return replace(kernel, times={ANY_DEVICE: cost})
    return replace(kernel, times=_summed_times(problem, members)) if has_times else kernel


def _summed_times(problem: FuseProblem, members: list[Op]) -> dict[str, int]:
    """A stated time does not say how much of it is traffic, so fusion is not credited with saving any."""
    return {
        device.name: sum(op_time(problem.graph, op, device) for op in members)
        for device in problem.devices
        if any(stated_time(op, device) is not None for op in members)
    }
