"""The sets of ops that can run in strips together."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...graph.errors import OptsolveError
from .survey import Survey

_LOOK_AHEAD = 4
"""A region is sought among this many times as many ops as it may have."""


class Region(NamedTuple):
    ops: tuple[str, ...]
    """In the graph's order."""
    inputs: tuple[str, ...]
    """The activations that it reads from outside."""
    exits: tuple[str, ...]
    """The results that must outlast it."""
    height: int
    """Of the last op's result."""


def region_of(survey: Survey, names: Iterable[str]) -> Region:
    inside = set(names)
    if not inside:
        raise OptsolveError("a stage needs at least one op")
    for name in sorted(inside - survey.spatial.keys()):
        raise OptsolveError(f"`{name}` cannot run in strips: it {survey.reasons.get(name, 'is no op of the graph')}")
    ops = tuple(sorted(inside, key=survey.graph.index.op_id.__getitem__))
    for name in ops:
        for reader in survey.readers[name]:
            if reader in inside and not survey.reads_by_rows(reader, name):
                raise OptsolveError(f"`{reader}` cannot run in strips with `{name}`: it needs all of its rows")
    reads = dict.fromkeys(tensor for name in ops for tensor in survey.spatial[name].op.reads if tensor not in inside)
    inputs = tuple(tensor for tensor in reads if survey.graph.tensors[tensor].role == "activation")
    exits = tuple(name for name in ops if _is_exit(survey, name, inside))
    return Region(ops, inputs, exits, survey.spatial[ops[-1]].rows.count)


def regions(survey: Survey, most_ops: int = 64, most_exits: int = 1) -> Iterator[Region]:
    """From each spatial op, every run of the spatial ops that follow from it or branch off beside it.

    No path leaves a region and comes back to it.
    """
    for first in survey.spatial:
        inside: dict[str, None] = {}
        exits: list[str] = []
        for name in _grown_from(survey, first, most_ops):
            inside[name] = None
            exits = [tensor for tensor in (*exits, name) if _is_exit(survey, tensor, inside)]
            if len(exits) <= most_exits:
                yield region_of(survey, inside)


def _is_exit(survey: Survey, tensor: str, inside: set[str] | dict[str, None]) -> bool:
    readers = survey.readers[tensor]
    return not readers or tensor in survey.outputs or any(reader not in inside for reader in readers)


def _grown_from(survey: Survey, first: str, most_ops: int) -> Iterator[str]:
    start = survey.graph.index.op_id[first]
    tensors = survey.graph.tensors
    entries = {each.tensor for each in survey.spatial[first].operands if tensors[each.tensor].role == "activation"}
    inside: set[str] = set()
    downstream: set[str] = set()
    for op in survey.graph.ops[start : start + _LOOK_AHEAD * most_ops]:
        inner = inside.intersection(op.reads)
        legal = (
            op.name in survey.spatial
            and downstream.isdisjoint(op.reads)
            and all(survey.reads_by_rows(op.name, tensor) for tensor in inner)
        )
        if legal and (inner or not entries.isdisjoint(op.reads)):
            inside.add(op.name)
            yield op.name
            if len(inside) == most_ops:
                return
        elif inner or not downstream.isdisjoint(op.reads):
            downstream.update(op.writes)
