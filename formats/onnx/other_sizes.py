"""The same model read at other sizes of its open dimensions, to tell what holds always from what holds by chance."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, count, islice
from math import isqrt
from pathlib import Path

from onnx import GraphProto, TensorProto, ValueInfoProto

from ...graph.errors import OptsolveError
from ...graph.graph import Graph
from .editing import Editor, reads_of
from .nodes import nested_graphs
from .read import FIRST_IR_WITH_OVERRIDES, graph_of

_MAX_READS = 120
_HUGE = 100_000
"""Past the limits that a model may clip a size to."""
_SIZED_BY_FLOATS = ("Resize", "Upsample", "Range")


class OtherSizes:
    def __init__(self, editor: Editor, file: Path, dims: Mapping[str, int]) -> None:
        self.graphs: list[Graph] = []
        """One for each other binding that the model accepts."""
        self._editor, self._file, self._planned = editor, file, dict(dims)
        self._tried: dict[tuple[int, ...], bool] = {tuple(dims.values()): False}
        declaring = open_dimensions(editor.flat.graph, dims)
        stuck = self._vary(list(declaring)) if declaring else []
        causes = {name: f"the model could not be read at another `{key}`" for key in stuck for name in declaring[key]}
        causes |= {name: f"a caller can change sizes by feeding `{name}`" for name in overridable_sizes(editor)}
        self.doubts = downstream(editor, causes)
        """By tensor: why `graphs` may not show how its size can change."""

    def _vary(self, names: Sequence[str]) -> list[str]:
        """Returns the dimensions for which no other size was found."""
        primes = dict(zip(names, _odd_primes(), strict=False))
        self._accepts(dict.fromkeys(names, 1))
        self._accepts({name: _HUGE * primes[name] for name in names[-1:]})
        self._accepts({name: _HUGE * primes[name] for name in names[:1]})
        multiples = {name: max(self._planned[name], 1) * prime for name, prime in primes.items()}
        shifted = {name: self._planned[name] + prime for name, prime in primes.items()}
        small = {name: prime for name, prime in primes.items() if prime != self._planned[name]}
        if self._accepts(multiples) | (self._accepts(shifted | small) or self._accepts(shifted)):
            return []
        return self._vary_in_groups(names)

    def _vary_in_groups(self, names: Sequence[str]) -> list[str]:
        """Some dimensions are tied, or fixed in effect. Finds the smallest groups that can change together."""
        stuck = list(names)
        moving: list[set[str]] = []
        for group in (group for size in range(1, len(names) + 1) for group in combinations(names, size)):
            if not stuck or len(self._tried) > _MAX_READS:
                break
            if not any(smaller <= set(group) for smaller in moving) and self._moves(group):
                moving.append(set(group))
                stuck = [name for name in stuck if name not in group]
        return stuck

    def _moves(self, group: Sequence[str]) -> bool:
        least = min(self._planned[name] for name in group)
        for step in (2 * least, 1, -(least // 2)):
            moved = {name: self._planned[name] + step for name in group}
            if self._accepts(moved):
                for name in group:  # An axis of 1 broadcasts against its partners.
                    self._accepts(moved | {name: 1})
                return True
        return False

    def _accepts(self, changes: Mapping[str, int]) -> bool:
        dims = self._planned | dict(changes)
        key = tuple(dims.values())
        if key not in self._tried:
            try:
                self.graphs.append(graph_of(self._editor.flat, self._file, dims))
                self._tried[key] = True
            except OptsolveError:
                self._tried[key] = False
        return self._tried[key]


def _odd_primes() -> Iterator[int]:
    return (number for number in count(3, 2) if all(number % d for d in islice(count(2), isqrt(number) - 1)))


def open_dimensions(graph: GraphProto, dims: Iterable[str]) -> dict[str, list[str]]:
    """The tensors that each bound dimension sizes. A binding that only repeats a fixed size is left out."""
    values = [value for inner in nested_graphs(graph) for value in (*inner.input, *inner.value_info, *inner.output)]
    by_symbol: dict[str, list[str]] = {}
    for value in values:
        for dim in value.type.tensor_type.shape.dim:
            by_symbol.setdefault(dim.dim_param, []).append(value.name)
    fixed = {key for value in graph.input for key in _fixed_axes(value)}
    return {key: by_symbol.get(key) or [key.rpartition(".")[0]] for key in dims if key not in fixed}


def _fixed_axes(value: ValueInfoProto) -> list[str]:
    return [f"{value.name}.{axis}" for axis, dim in enumerate(value.type.tensor_type.shape.dim) if dim.dim_value > 0]


def overridable_sizes(editor: Editor) -> Iterator[str]:
    graph = editor.flat.graph
    inputs = {value.name for value in graph.input} if editor.flat.ir_version >= FIRST_IR_WITH_OVERRIDES else set()
    for tensor in graph.initializer:
        if tensor.name in inputs and len(tensor.dims) <= 1:
            readers = editor.readers.get(tensor.name, ())
            if tensor.data_type == TensorProto.INT64 or any(node.op_type in _SIZED_BY_FLOATS for node in readers):
                yield tensor.name


def downstream(editor: Editor, causes: dict[str, str]) -> dict[str, str]:
    for node in editor.nodes if causes else ():
        if cause := next((causes[name] for name in reads_of(node) if name in causes), None):
            causes.update(dict.fromkeys(filter(None, node.output), cause))
    return causes
