"""What a file format can express."""

from typing import NamedTuple

from ...graph.graph import Graph
from ...graph.tensor import DTYPE_BITS

RANK = 4
TFLITE_PREFIX = "tflite."


class Dialect(NamedTuple):
    row_axis: int
    """Columns are the next axis."""
    any_padding: bool
    """Otherwise a window is padded as SAME or not at all."""
    join_limit: int
    movable: frozenset[str]
    """The element types that can be sliced, padded and joined."""


ONNX = Dialect(2, True, 1 << 30, frozenset(name for name, bits in DTYPE_BITS.items() if bits >= 8))
TFLITE = Dialect(1, False, 10, frozenset({"f32", "i8", "i16", "i32"}))


def dialect_of(graph: Graph) -> Dialect:
    return TFLITE if any(op.kind.startswith(TFLITE_PREFIX) for op in graph.ops) else ONNX
