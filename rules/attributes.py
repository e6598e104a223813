"""An op's attributes by their meaning, whatever the opset and however an axis is counted."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from ..graph.catalog import attribute_defaults, schema_of
from ..graph.graph import Graph
from ..graph.op import ABSENT, Op, kind_key
from .constants import value_holds
from .pattern import Anything, Constant, Operation, Pattern, Setting

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_UNORDERED_AXES = ("Squeeze", "Unsqueeze", *(f"Reduce{name}" for name in _REDUCTIONS))
_BECAME_OPERANDS: Mapping[str, Mapping[str, int]] = {
    **{kind: {"axes": 1} for kind in _UNORDERED_AXES},
    "Clip": {"min": 1, "max": 2},
    "DFT": {"axis": 2},
    "Dropout": {"ratio": 1},
    "Pad": {"pads": 1, "constantvalue": 2, "axes": 3},
    "Reshape": {"shape": 1},
    "Slice": {"starts": 1, "ends": 2, "axes": 3, "steps": 4},
    "Split": {"split": 1},
    "TopK": {"k": 1},
    "Upsample": {"scales": 1},
}
_RENAMED = {("Pad", "value"): "constantvalue"}
_AXES_COUNT_IN_RESULT = ("Unsqueeze", "OneHot")
_WINDOWED = ("Conv", "ConvTranspose", "ConvInteger", "MaxPool", "AveragePool", "LpPool")


class Keyword(NamedTuple):
    word: str
    key: str
    wanted: Setting
    position: int | None
    """Of the operand that it may name."""
    is_value: bool
    """It stands for a value, even where the op takes that as a constant operand."""


class Reading(NamedTuple):
    """A call in a pattern, as it applies to one kind of op."""

    operands: tuple[Pattern, ...]
    keywords: tuple[Keyword, ...]
    named: frozenset[str]
    taken: frozenset[int]
    """The positions of operands that only a keyword describes."""


def reading(pattern: Operation, kind: str, opset: int) -> Reading:
    moved = _BECAME_OPERANDS.get(kind, {})
    operands = list(pattern.operands)
    keywords = []
    for word, wanted in pattern.attributes:
        key = _key(kind, word)
        position = moved[key] if key in moved else operand_positions(kind, opset).get(key)
        keywords.append(Keyword(word, key, wanted, position, key in moved or position is None))
    for key, position in moved.items():
        if position < len(operands) and isinstance(written := operands[position], Constant | Anything):
            keywords.append(Keyword(key, key, written, position, is_value=True))
            operands[position] = Anything()
    taken = frozenset(k.position for k in keywords if k.position is not None and k.position >= len(operands))
    return Reading(tuple(operands), tuple(keywords), frozenset(keyword.key for keyword in keywords), taken)


def operand_pairs(reading: Reading, last: tuple[Pattern, ...] | None, op: Op) -> list[tuple[Pattern, str]] | None:
    """None if the op has more operands than the pattern. Missing ones at the end count as absent."""
    inputs = [ABSENT if position in reading.taken else name for position, name in enumerate(op.inputs)]
    while inputs and inputs[-1] == ABSENT:
        inputs.pop()
    wanted = reading.operands + (last or ())
    if last is not None:
        del inputs[len(reading.operands) : max(0, len(inputs) - len(last))]
    if len(inputs) > len(wanted):
        return None
    return list(zip(wanted, inputs + [ABSENT] * (len(wanted) - len(inputs)), strict=True))


@cache
def operand_positions(kind: str, opset: int) -> Mapping[str, int]:
    """By the key of each operand's name."""
    schema = schema_of(kind, opset)
    formal = {kind_key(operand.name): position for position, operand in enumerate(schema.inputs if schema else ())}
    return {**formal, **_BECAME_OPERANDS.get(kind, {})}


def operand_at(op: Op, position: int | None) -> str:
    return op.inputs[position] if position is not None and position < len(op.inputs) else ABSENT


def stated(op: Op) -> dict[str, Any]:
    return {_key(op.kind, word): value for word, value in op.attributes.items()}


@cache
def defaults(kind: str, opset: int) -> Mapping[str, Any]:
    return {_key(kind, word): value for word, value in attribute_defaults(kind, opset).items()}


def means_the_same(graph: Graph, op: Op, key: str, actual: Any, wanted: Any, dtype: str | None = "f32") -> bool:
    """None stands for an attribute that is left out and has no fixed default."""
    return value_holds(actual, wanted, dtype) or value_holds(
        _meaning(graph, op, key, actual), _meaning(graph, op, key, wanted), dtype
    )


def _key(kind: str, word: str) -> str:
    return _RENAMED.get((kind, word), kind_key(word))


def _meaning(graph: Graph, op: Op, key: str, value: Any) -> Any:
    if value is None:
        value = _implied(graph, op, key)
    if key in ("axis", "axes"):
        shape = _shape(graph, op.name if op.kind in _AXES_COUNT_IN_RESULT else operand_at(op, 0))
        axes = value if isinstance(value, tuple) else (value,)
        if all(isinstance(axis, int) for axis in axes):
            counted = [axis + len(shape) if axis < 0 and shape else axis for axis in axes]
            return tuple(sorted(counted) if op.kind in _UNORDERED_AXES else counted)
    is_list_of_one = key in _BECAME_OPERANDS.get(op.kind, ()) and isinstance(value, tuple) and len(value) == 1
    return value[0] if is_list_of_one else value


def _implied(graph: Graph, op: Op, key: str) -> Any:
    """The defaults that depend on the operands."""
    rank = len(_shape(graph, operand_at(op, 0)))
    if not rank:
        return None
    if op.kind == "Transpose" and key == "perm":
        return tuple(reversed(range(rank)))
    if op.kind not in _WINDOWED:
        return None
    if key == "pads" and op.attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID"):
        return (0,) * (2 * (rank - 2))
    if key == "kernelshape":
        return _shape(graph, operand_at(op, 1))[2:] or None
    return (1,) * (rank - 2) if key in ("strides", "dilations") else None


def _shape(graph: Graph, name: str) -> tuple[int, ...]:
    return () if name == ABSENT else graph.tensors[name].shape or ()
