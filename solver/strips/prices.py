"""What one stage costs when it runs strip by strip in its place in the file's order, whatever the other stages are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...graph.index import NOBODY, Ints, ints
from ...rules.strips import Stage, Step, Survey, expand
from ...rules.strips.stage import Source
from ..allocate.problem import AllocateProblem
from ..schedule.evaluate import lifetimes
from .overhead import TENSOR_BYTES, has_overhead, kind_overhead, op_overhead

_KIND_OF = {"slice": "tflite.SLICE", "pad": "tflite.PAD", "join": "tflite.CONCATENATION"}


class Price(NamedTuple):
    """A stage that saves overhead, work or ops is charged none. Constants that two stages share are charged twice."""

    peak: int
    overhead: int
    work: int
    ops: int


class Tariff:
    def __init__(self, survey: Survey, plain: AllocateProblem, in_place: bool) -> None:
        self.in_place = in_place
        self.survey, self.graph, self._align = survey, survey.graph, plain.align
        self._buffers = plain.schedule.buffers
        _, end = lifetimes(plain.schedule, plain.schedule.given_order)
        self._last_use: Ints = np.where(self._buffers.is_output, len(self.graph.ops), end - 1)
        self._known: dict[Stage, tuple[Price, int]] = {}
        is_charged = has_overhead(self.graph)
        self._constant_overhead = TENSOR_BYTES * is_charged
        self.move_overhead = {action: kind_overhead(kind) * is_charged for action, kind in _KIND_OF.items()}
        self.copy_overhead = {name: op_overhead(self.graph, found.op) for name, found in survey.spatial.items()}

    def aligned(self, size: int) -> int:
        return -(-size // self._align) * self._align

    def outlasting(self, last: int) -> int:
        """The bytes that are live before and after any stage that ends in this op."""
        buffers = self._buffers
        return int(buffers.size[(buffers.producer < last) & (self._last_use > last)].sum())

    def dying_buffer(self, tensor: str, last: int) -> tuple[int, int]:
        """The tensor's buffer, and its bytes unless these outlast the op."""
        buffer = int(self._buffers.of_tensor[self.graph.index.tensor_id[tensor]]) if tensor else NOBODY
        return buffer, 0 if buffer == NOBODY or self._last_use[buffer] > last else int(self._buffers.size[buffer])

    def price(self, stage: Stage) -> Price:
        return self._priced(stage)[0]

    def peak_before_joining(self, stage: Stage) -> int:
        return self._priced(stage)[1]

    def running_order(self, stage: Stage) -> Sequence[int]:
        """Of the stage's steps: strip by strip, but from some strip on its inputs may be sliced ahead, to free them."""
        return self._best_order(stage, expand(self.survey, stage))[1]

    def _priced(self, stage: Stage) -> tuple[Price, int]:
        if stage not in self._known:
            steps = expand(self.survey, stage)
            overhead = self._overhead(steps) - sum(self.copy_overhead[name] for name in stage.ops)
            work = sum(step.work for step in steps) - sum(self.graph.op(name).work for name in stage.ops)
            live, _ = self._best_order(stage, steps)
            price = Price(int(live.max()), max(overhead, 0), max(work, 0), max(len(steps) - len(stage.ops), 0))
            self._known[stage] = price, int(live[:-1].max(initial=0))
        return self._known[stage]

    def _overhead(self, steps: Sequence[Step]) -> int:
        total = 0
        constants: set[tuple[object, ...]] = set()
        for step in steps:
            total += self.copy_overhead[step.origin] if step.action == "copy" else self.move_overhead[step.action]
            if step.action == "slice":
                shape = self.graph.tensors[step.origin].shape
                constants |= {(step.axis, step.pads[0]), (shape, step.rows[1] - step.rows[0])}
            elif step.action == "pad" or (step.action == "copy" and self.survey.spatial[step.origin].form == "pad"):
                constants.add(step.pads)
        return total + self._constant_overhead * len(constants)

    def _best_order(self, stage: Stage, steps: Sequence[Step]) -> tuple[Ints, Sequence[int]]:
        """With the live bytes at each of its steps."""
        last, order = self.graph.index.op_id[stage.ops[-1]], range(len(steps))
        pieces, inputs = self._live(steps, order, last)
        options: list[tuple[Ints, Sequence[int]]] = [(pieces + inputs, order)]
        is_slice = np.array([step.action == "slice" and self._dying_size(step.sources[0], last) > 0 for step in steps])
        if is_slice.any():
            moment = _moment_to_slice(pieces, inputs, is_slice * ints(step.size for step in steps))
            early = np.argsort(np.where(is_slice, np.minimum(order, moment), order), kind="stable").tolist()
            options.append((np.add(*self._live(steps, early, last)), early))
        live, best = min(options, key=lambda option: int(option[0].max()))
        return self.outlasting(last) + live, best

    def _live(self, steps: Sequence[Step], order: Sequence[int], last: int) -> tuple[Ints, Ints]:
        """By time: the bytes of the stage's own tensors, and those of the inputs that die in it."""
        last_read = {source: time for time, number in enumerate(order) for source in steps[number].sources}
        change = [0] * (len(steps) + 1)
        for time, number in enumerate(order):
            step, born = steps[number], time
            if step.action == "copy":
                op = self.survey.spatial[step.origin].op
                change[time] += self.aligned(op.scratch)
                change[time + 1] -= self.aligned(op.scratch)
                if self.in_place and op.op_class == "elementwise":
                    born += any(
                        last_read[each] == time and self._suits(each, step, steps, last) for each in step.sources
                    )
            change[born] += (size := self.aligned(step.size))
            change[last_read.get(number, time) + 1] -= size
        inputs = np.zeros(len(steps), np.int64)
        for (_, size), time in {self.dying_buffer(name, last): time for name, time in _by_time(last_read)}.items():
            inputs[: time + 1] += size
        return np.cumsum(change[:-1]), inputs

    def _dying_size(self, source: Source, last: int) -> int:
        return self.dying_buffer(source, last)[1] if isinstance(source, str) else 0

    def _suits(self, source: Source, step: Step, steps: Sequence[Step], last: int) -> bool:
        """For the step's result to overwrite. In doubt it does, since a price must not be too high."""
        if isinstance(source, str):
            return self.dying_buffer(source, last)[1] == self.aligned(step.size)
        tensors = self.graph.tensors
        return steps[source].size == step.size and tensors[steps[source].origin].dtype == tensors[step.origin].dtype


def _by_time(last_read: dict[Source, int]) -> list[tuple[str, int]]:
    """The original tensors, the last to be read last."""
    return sorted(((name, time) for name, time in last_read.items() if isinstance(name, str)), key=lambda pair: pair[1])


def _moment_to_slice(pieces: Ints, inputs: Ints, slices: Ints) -> int:
    """When to cut all the slices that remain. The inputs count until then, and those slices from then on."""
    remaining = slices.sum() - np.cumsum(slices)
    before = np.maximum.accumulate(pieces + inputs)
    after = np.maximum.accumulate((pieces + remaining)[::-1])[::-1]
    moments = np.flatnonzero(slices)
    return int(moments[np.max((before, pieces + inputs + remaining, after), axis=0)[moments].argmin()])
