"""From the nodes of an FX graph to ops and tensors, and from an order of those ops back to nodes."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from ...graph.graph import Graph
from ...graph.op import Op
from ...graph.tensor import Role, Tensor
from .behaviour import Behaviour, behaviour_of, missing_metadata
from .hazards import Access, Aliases, hazards
from .kernels import storage_of, tensors_in
from .sizes import Sizes, tensor_of

_DENSE_VIEW = "Reshape"
"""The catalog's kind for a view that keeps every element in its place."""


@dataclass(frozen=True)
class _Value:
    """One tensor or number among a node's results."""

    name: str
    fake: Any = None
    base: "_Value | None" = None
    """Set for a view inside a tuple, which becomes a tensor only when `getitem` takes it out."""

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.base.name) if self.base else (self.name,)


class Translation:
    """An op bears its node's name. A `getitem` that merely picks a new tensor is part of the op that made it."""

    def __init__(self, module: Any, dims: Mapping[str, int], name: str) -> None:
        self._module = module
        self._sizes = Sizes(module.graph.nodes, dims, getattr(module, "range_constraints", {}))
        self._stored = _stored_values(module)
        self._values: dict[Any, Any] = {}
        self._leaves: dict[int, _Value] = {}
        self._tensors: dict[str, Tensor] = {}
        self._ops: list[Op] = []
        self._accesses: list[Access] = []
        self._aliases = Aliases()
        self._op_of: dict[Any, str] = {}
        for node in module.graph.nodes:
            self._add(node)
        outputs = self._names(module.graph.output_node().all_input_nodes)
        self.graph = Graph(name, self._with_state(), self._ops, outputs, self._before())

    def nodes_in(self, order: Iterable[str]) -> list[Any]:
        """Every node, for a valid order of the ops."""
        step = {name: number for number, name in enumerate(order)}
        *nodes, output = self._module.graph.nodes
        return [*sorted(nodes, key=lambda node: step[self._op_of[node]] if node in self._op_of else -1), output]

    def _add(self, node: Any) -> None:
        if node.op in ("placeholder", "get_attr"):
            self._add_leaf(node)
        elif node.target is operator.getitem and isinstance(self._values[node.args[0]], tuple | list):
            self._add_item(node)
        elif node.op != "output":
            self._add_call(node, behaviour_of(node, self._sizes, self._example))

    def _example(self, node: Any) -> Any:
        if node.meta.get("val") is not None:
            return node.meta["val"]
        return self._stored.get(node.name, tree_map(lambda value: value and value.fake, self._values.get(node)))

    def _add_leaf(self, node: Any) -> None:
        if node.op == "placeholder" and node.users and "val" not in node.meta:
            raise missing_metadata(node)
        example = self._example(node)
        if not isinstance(example, torch.Tensor):
            if tensors_in(example):
                raise missing_metadata(node)
            self._values[node] = None
            return
        original = self._stored.get(node.name, example)
        if id(original) not in self._leaves:  # Tied weights count once.
            value = self._leaves[id(original)] = _Value(node.name, self._sizes.concrete(example))
            is_weight = node.name in self._stored or isinstance(example, torch.nn.Parameter)
            role: Role = "weight" if is_weight else "activation"
            self._tensors[node.name] = replace(tensor_of(node.name, value.fake), role=role)
        self._values[node] = self._leaves[id(original)]
        self._aliases.join(self._values[node].name, [storage_of(original)])

    def _add_item(self, node: Any) -> None:
        whole, index = node.args
        item = self._values[whole][index]
        if isinstance(item, _Value) and item.base:
            self._values[node] = self._add_view(node.name, item.fake, item.base)
            self._add_op(node, Op("getitem", item.names, (node.name,), op_class="view", view_of=item.base.name))
            self._accesses.append(Access(node.name, [], [], has_effect=False, is_barrier=False))
        else:
            self._values[node] = item
            self._op_of[node] = self._op_of[whole]

    def _add_call(self, node: Any, does: Behaviour) -> None:
        inputs = self._names(node.all_input_nodes)
        bases = [source and self._sole_value(source) for source in does.sources]
        op = Op(does.kind, inputs, (node.name,), op_class=does.op_class, work=does.work)
        if isinstance(does.result, torch.Tensor) and (base := bases[0]):
            self._values[node] = self._add_view(node.name, does.result, base)
            is_dense = does.op_class == "view" and not does.written and _has_same_layout(does.result, base.fake)
            op = replace(op, kind=_DENSE_VIEW if is_dense else op.kind, view_of=base.name)
        else:
            op = replace(op, results=self._add_results(node, does.result, bases))
        self._add_op(node, replace(op, pure=not (does.has_effect or does.written)))
        for name in op.results:
            self._aliases.join(name, self._names(does.entangled))
        self._accesses.append(Access(op.name, inputs, self._names(does.written), does.has_effect, does.is_barrier))

    def _add_op(self, node: Any, op: Op) -> None:
        self._ops.append(op)
        self._op_of[node] = op.name

    def _add_view(self, name: str, fake: Any, base: _Value) -> _Value:
        """A view that repeats elements, as `expand` does, holds no more bytes than its base."""
        tensor, most = tensor_of(name, fake), self._tensors[base.name].size
        self._tensors[name] = tensor if tensor.size <= most else Tensor(name, most)
        self._aliases.join(name, [base.name])
        return _Value(name, fake)

    def _add_results(self, node: Any, result: Any, bases: list[_Value | None]) -> tuple[str, ...]:
        """The new tensors are `name`, `name.1` and so on. An op that makes none gets an empty one."""
        names: list[str] = []
        remaining = iter(bases)

        def value_of(leaf: Any) -> _Value:
            if not isinstance(leaf, torch.Tensor):
                return _Value(node.name)
            if base := next(remaining):
                return _Value(node.name, leaf, base)
            names.append(f"{node.name}.{len(names)}" if names else node.name)
            self._tensors[names[-1]] = tensor_of(names[-1], leaf)
            return _Value(names[-1], leaf)

        self._values[node] = tree_map(value_of, result)
        self._tensors.setdefault(node.name, Tensor(node.name, 0))
        return tuple(names) or (node.name,)

    def _sole_value(self, node: Any) -> _Value | None:
        value = self._values[node]
        return value if isinstance(value, _Value) else None

    def _names(self, nodes: Iterable[Any]) -> tuple[str, ...]:
        values = tree_leaves([self._values[node] for node in nodes])
        return tuple(dict.fromkeys(name for value in values if value for name in value.names))

    def _with_state(self) -> list[Tensor]:
        """An input or a weight that is written in place outlives the run."""
        written = {self._aliases.group(name) for access in self._accesses for name in access.writes}
        state = {leaf.name for leaf in self._leaves.values() if self._aliases.group(leaf.name) in written}
        return [replace(tensor, role="state") if name in state else tensor for name, tensor in self._tensors.items()]

    def _before(self) -> list[tuple[str, str]]:
        producer = {name: op.name for op in self._ops for name in op.results}
        implied = {(producer.get(name), op.name) for op in self._ops for name in op.inputs}
        return [pair for pair in dict.fromkeys(hazards(self._accesses, self._aliases)) if pair not in implied]


def _stored_values(module: Any) -> dict[str, Any]:
    """Parameters, buffers, constants and subgraphs, by the name of their node."""
    root = getattr(module, "graph_module", module)
    stored = {node.name: operator.attrgetter(node.target)(root) for node in module.graph.find_nodes(op="get_attr")}
    if isinstance(module, torch.export.ExportedProgram):
        held = {**module.state_dict, **module.constants}
        stored |= {spec.arg.name: held[spec.target] for spec in module.graph_signature.input_specs if spec.target}
    return stored


def _has_same_layout(view: Any, base: Any) -> bool:
    return bool(view.is_contiguous() and base.is_contiguous() and view.numel() == base.numel())
