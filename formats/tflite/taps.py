"""Copies of inner tensors as further outputs, so that a model in strips can be compared where its stages end."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from .arena import UNPLANNED
from .editing import add_indices, add_piece, new_operator
from .model_file import pack
from .plan import store_plan, stored_offsets
from .schema import ModelT, TensorT, numbers, present


def with_taps(model: ModelT, tapped: Iterable[TensorT]) -> bytes:
    """Changes `model`, whose tensors these are. Each is copied at once, so the plan still holds and is tested too."""
    main = model.subgraphs[0]
    offsets = (stored_offsets(model) or [])[: len(main.tensors)]
    copies = defaultdict(list)
    number_of = {id(tensor): number for number, tensor in enumerate(main.tensors)}
    for tensor in tapped:
        number, shape = number_of[id(tensor)], numbers(tensor.shape)
        inputs = [number, add_indices(model, np.zeros(len(shape))), add_indices(model, np.array(shape))]
        main.outputs = [*numbers(main.outputs), add_piece(model, number, shape)]
        copies[number].append(new_operator(model, "SLICE", inputs, main.outputs[-1], {}))
    main.operators = [
        each
        for operator in main.operators
        for each in (operator, *(tap for number in present(operator.outputs) for tap in copies[number]))
    ]
    store_plan(model, {number: offset for number, offset in enumerate(offsets) if offset != UNPLANNED})
    return pack(model)
