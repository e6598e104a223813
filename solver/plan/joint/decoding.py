"""A solution as plans. Only the evaluator says whether they are valid: a shallow model promises no packing."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ....graph.errors import InvalidAnswerError
from ....graph.index import NOBODY, Ints, ints
from ...allocate.packing.methods import Packer, pack
from ...allocate.packing.problem import Blocks, Offsets
from ...cpsat import Solution
from ...place.evaluate import durations, transfer_times
from ...place.grouping import maxima
from ...run import Run
from ..problem import Kernels, Plan, Timetable
from .model import JointModel


def plans_of(model: JointModel, solution: Solution, packer: Packer, run: Run) -> Iterator[Plan]:
    """First with every kernel as early as it can be, then with the waits that the solution may need to fit."""
    stated = _offsets(model, solution)
    for timetable in _timetables(model, solution):
        arenas = enumerate(timetable.arenas)
        yield Plan(timetable, tuple(_packed(arena.blocks, stated.get(at), packer, run) for at, arena in arenas))


def _timetables(model: JointModel, solution: Solution) -> Iterator[Timetable]:
    chosen, clock = model.choices.chosen(solution), model.clock
    try:
        kernels = model.choices.menu.problem.kernels(tuple(variant.match for variant in chosen if variant.match))
    except InvalidAnswerError:
        return  # Without turns, kernels that take no time can form a cycle.
    device_of = {variant.ops[-1]: device for variant, device in chosen.items()}
    ops = [kernel.ops[-1] for kernel in kernels.fused.kernels]
    device = ints(device_of[op] for op in ops)
    start, end = (ints(solution.value(times[op]) for op in ops) for times in (model.timing.start, model.timing.end))
    order = np.lexsort((end, start))
    yield Timetable.earliest(kernels, device, order)
    if clock.turns > 1:
        tick = end // clock.turns
        finish = tick * clock.nanoseconds if clock.kind == "real" else _stretched(kernels, device, tick)
        duration = durations(kernels.place, device)
        yield Timetable(kernels, device, finish - duration, np.lexsort((start, duration > 0, finish - duration)))


def _stretched(kernels: Kernels, device: Ints, beat: Ints) -> Ints:
    """By kernel: its real end. Those of one beat end together, and start once all else is over."""
    place = kernels.place
    producer = place.producer[place.flow_tensor]
    delay, is_input = transfer_times(place, device, place.flow_tensor, device[place.flow_op]), producer == NOBODY
    sending = maxima(place.op_count, producer[~is_input], delay[~is_input])
    duration, end = durations(place, device), np.zeros_like(beat)
    quiet = max(delay[is_input].max(initial=0), sending[beat == 0].max(initial=0))
    for number in np.unique(beat[beat > 0]).tolist():
        together = beat == number
        end[together] = now = max(quiet + duration[together].max(), end.max() + 1)
        quiet = now + sending[together].max()
    return end


def _offsets(model: JointModel, solution: Solution) -> dict[int, dict[str, int]]:
    return {
        device: {
            block.name: solution.value(offset) * model.extent.grain
            for block, offset in memory.offsets.items()
            if solution.value(block.is_present)
        }
        for device, memory in model.memories.items()
    }


def _packed(blocks: Blocks, stated: dict[str, int] | None, packer: Packer, run: Run) -> Offsets:
    packing = pack(blocks, packer, run)
    if stated:
        with suppress(KeyError):  # A scratch name differs where fusion hides a tensor of that very name.
            packing.offer_if_valid(ints(stated[name] for name in blocks.names))
    assert packing.answer is not None
    return packing.answer
