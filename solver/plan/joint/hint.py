"""A plan as values for the model's decisions."""

import numpy as np

from ....graph.index import Ints
from ..problem import Plan, Timetable
from .clock import Clock
from .model import JointModel
from .symmetry import admitted_names


def hint(model: JointModel, plan: Plan) -> None:
    timetable, sat = plan.timetable, model.sat
    kernels = timetable.kernels.fused.kernels
    kernel_of = {op: number for number, kernel in enumerate(kernels) for op in kernel.ops}
    used = [timetable.device.item(kernel_of[op]) for op in sorted(kernel_of)]
    renamed = admitted_names(model.twins, used, len(plan.offsets))
    placed = zip(kernels, renamed[timetable.device].tolist(), strict=True)
    chosen = {(kernel.match, kernel.op.results, device) for kernel, device in placed}
    for variant, on in model.choices.on.items():
        for device, literal in on.items():
            sat.add_hint(literal, (variant.match, variant.op.results, device) in chosen)
    ends = _end_moments(model.clock, timetable).tolist()
    for op, kernel in kernel_of.items():
        sat.add_hint(model.timing.end[op], ends[kernel])
    for device, arena, offsets in zip(renamed.tolist(), timetable.arenas, plan.offsets, strict=True):
        offset_of = dict(zip(arena.blocks.names, offsets.tolist(), strict=True))
        for block, offset in model.memories[device].offsets.items() if device in model.memories else ():
            sat.add_hint(offset, offset_of.get(block.name, 0) // model.extent.grain)


def _end_moments(clock: Clock, timetable: Timetable) -> Ints:
    """By kernel."""
    step, end = np.argsort(timetable.order), timetable.end
    if clock.kind == "steps":
        return step + 1
    tick = end // clock.nanoseconds if clock.kind == "real" else 2 * np.searchsorted(np.union1d(end, [0]), end)
    is_instant = (end == timetable.start) & (clock.turns > 1)
    turn = is_instant * (np.cumsum(is_instant[timetable.order])[step] + 1)
    return np.asarray(tick * clock.turns + turn)
