"""How far a pattern fits a graph, and why it fits no further."""

from collections.abc import Mapping
from enum import IntEnum, auto
from typing import Any, NamedTuple


class Flaw(IntEnum):
    """Why a part of a pattern does not fit. A later one is closer to fitting."""

    ABSENT = auto()
    OTHER_OP = auto()
    NO_CONSTANT = auto()
    OTHER_TENSOR = auto()
    TOO_FEW_TERMS = auto()
    OPERAND_COUNT = auto()
    NO_OTHER_ROOT = auto()
    ATTRIBUTE = auto()
    OTHER_CONSTANT = auto()
    WIDENING_CONSTANT = auto()


class Fit(NamedTuple):
    """How much of a rule has been laid over the graph."""

    ops: frozenset[int]
    bindings: Mapping[str, Any]
    inlets: tuple[str, ...] = ()
    """The tensors by which the pattern fitted last can take its input in a chain."""
