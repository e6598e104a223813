"""Copies of inner tensors as further outputs, so that a model in strips can be compared where its stages end."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...rules.strips import TFLITE, Rewritten
from .arena import UNPLANNED
from .editing import add_indices, add_piece, new_operator
from .model_file import pack
from .plan import store_plan, stored_offsets
from .schema import ModelT, TensorT, numbers, present


class Tap(NamedTuple):
    """The `rows` rows of a tensor from `first` on."""

    tensor: str
    first: int
    rows: int


def taps_of(rewritten: Rewritten) -> tuple[list[Tap], list[Tap]]:
    """In the original and in the new graph: each rejoined tensor, and each piece that one stage takes from another."""
    steps, graph = rewritten.steps, rewritten.graph
    stage_of = {name: number for number, stage in enumerate(rewritten.stages) for name in stage.ops}
    tapped = set(rewritten.rejoined)
    for name, step in steps.items():
        for source in graph.op(name).reads:
            while source in steps and steps[source].action == "pad":
                source = graph.op(source).inputs[0]
            if source in steps and _crosses(stage_of, steps[source].origin, step.origin):
                tapped.add(source)
    spans = {name: step.rows for name, step in steps.items() if name in tapped}
    return (
        [Tap(steps[name].origin, first, end - first) for name, (first, end) in spans.items()],
        [Tap(name, 0, end - first) for name, (first, end) in spans.items()],
    )


def _crosses(stage_of: dict[str, int], source: str, reader: str) -> bool:
    return source in stage_of and stage_of[source] < stage_of.get(reader, -1)


def with_taps(model: ModelT, tensors: Mapping[str, TensorT], taps: Sequence[Tap]) -> bytes:
    """Changes `model`, whose `tensors` these are. Each is copied at once, so the plan still holds and is tested too."""
    main = model.subgraphs[0]
    offsets = (stored_offsets(model) or [])[: len(main.tensors)]
    copies = defaultdict(list)
    number_of = {id(tensor): number for number, tensor in enumerate(main.tensors)}
    for tap in taps:
        number = number_of[id(tensors[tap.tensor])]
        begin, shape = np.zeros(len(main.tensors[number].shape)), numbers(main.tensors[number].shape)
        begin[TFLITE.row_axis], shape[TFLITE.row_axis] = tap.first, tap.rows
        inputs = [number, add_indices(model, begin), add_indices(model, np.array(shape))]
        main.outputs = [*numbers(main.outputs), add_piece(model, number, shape)]
        copies[number].append(new_operator(model, "SLICE", inputs, main.outputs[-1], {}))
    main.operators = [
        each
        for operator in main.operators
        for each in (operator, *(tap for number in present(operator.outputs) for tap in copies[number]))
    ]
    store_plan(model, {number: offset for number, offset in enumerate(offsets) if offset != UNPLANNED})
    return pack(model)
