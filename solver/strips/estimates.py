"""Prices that are never too high, for all the regions that end in one op and are cut alike, without expanding any.

The rows that an op must yield depend only on the ops after it, so one pass backwards serves every start. What is left
out is most of the slices, pads and joins, and the spoiled rows.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from ...graph.index import Ints, ints
from ...rules.strips import Stage, region_of
from ...rules.strips.halo import Rows
from ...rules.strips.needs import Task, tasks_of
from .prices import Price, Tariff


def estimates(tariff: Tariff, longest: Stage) -> Iterator[Price]:
    """For its last op alone, its last two, and so on."""
    survey, op_id = tariff.survey, tariff.graph.index.op_id
    tasks = {task.spatial.op.name: task for task in tasks_of(survey, region_of(survey, longest.ops), longest)[0]}
    last = op_id[longest.ops[-1]]
    live = _LiveBytes(tariff, longest, last)
    joins = -(-(longest.strips - 1) // (survey.dialect.join_limit - 1))
    overhead, work, ops = joins * tariff.move_overhead["join"], 0, joins
    for position, name in reversed(list(enumerate(longest.ops))):
        spatial, copies = survey.spatial[name], 0
        if task := tasks.get(name):
            rows = _heights(run and run.rows for run in task.runs)
            live.add(position, task, rows)
            work += sum(spatial.op.work * count // spatial.rows.count for count in rows.tolist())
            copies = 0 if spatial.form == "pad" else int(np.count_nonzero(rows))
        else:
            live.release(name)
        overhead += (copies - 1) * tariff.copy_overhead[name]
        work -= spatial.op.work
        ops += copies - 1
        yield Price(live.peak(), max(overhead, 0), max(work, 0), max(ops, 0))


class _LiveBytes:
    """By op and strip: what is surely live while that copy runs, of the ops added so far and of their inputs."""

    def __init__(self, tariff: Tariff, stage: Stage, last: int) -> None:
        self._tariff, self._last, self._outlasting = tariff, last, tariff.outlasting(last)
        self._pieces = np.zeros((len(stage.ops), stage.strips), np.int64)
        self._runs = np.zeros(self._pieces.shape, bool)
        self._reads: dict[str, list[tuple[int, Ints]]] = {}
        """By tensor that no added op writes: each reader, the last first, with the rows that it reads by strip."""
        self._joining = 2 * tariff.graph.tensors[stage.ops[-1]].size * (stage.strips > 1)

    def add(self, position: int, task: Task, rows: Ints) -> None:
        spatial = task.spatial
        readers = self._reads.pop(spatial.op.name, [])
        for operand in spatial.operands:
            read = _heights(run and run.fit.source for run in task.runs)
            self._reads.setdefault(operand.tensor, []).append((position, read))
        if spatial.form == "pad":  # A copy that adds no padding is left out.
            return
        self._runs[position] = rows > 0
        held = np.zeros_like(self._pieces)
        for reader, read in readers:
            np.maximum(held[position + 1 : reader + 1], read, out=held[position + 1 : reader + 1])
        if not (self._tariff.in_place and spatial.op.op_class == "elementwise"):
            held[position] = rows
        if readers:
            kept = _heights(task.kept)
            held[readers[0][0] + 1 :] = kept
            held[:position, 1:] = kept[:-1]
        else:
            held[:, 1:] += np.cumsum(_heights(task.shares))[:-1]
        self._pieces += held * (self._tariff.graph.tensors[spatial.op.name].size // spatial.rows.count)

    def release(self, tensor: str) -> None:
        self._reads.pop(tensor, None)

    def peak(self) -> int:
        whole: dict[int, Ints] = {}
        for tensor, readers in self._reads.items():
            buffer, size = self._tariff.dying_buffer(tensor, self._last)
            last_strip = np.flatnonzero(readers[0][1]).max(initial=0)
            whole[buffer] = size * (np.arange(self._pieces.shape[1]) < last_strip)
        by_strip = self._pieces + sum(whole.values())
        return self._outlasting + max(int(by_strip.max(where=self._runs, initial=0)), self._joining)


def _heights(by_strip: Iterable[Rows | None]) -> Ints:
    return ints(rows[1] - rows[0] if rows else 0 for rows in by_strip)
