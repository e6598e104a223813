"""PyTorch Inductor's own three orders, run on stand-ins for its scheduler's nodes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field

from contest import Attempt, timed
from torch._inductor import memory
from torch.utils._ordered_set import OrderedSet

from optsolve import Model


@dataclass(eq=False)
class _Node:
    name: str
    outputs: list[memory.FreeableInputBuffer]
    unmet_dependencies: list[memory.FreeableInputBuffer]
    mpi_node: memory.MemoryPlanningInfoForNode = field(init=False)

    def get_outputs(self) -> list[memory.FreeableInputBuffer]:
        return self.outputs

    def get_buffer_names(self) -> list[str]:
        return [buffer.name for buffer in self.outputs]


class _Graph:
    """Inductor's class for an input buffer has all that the orders ask of any buffer. Weights are never freed."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        buffers = {
            name: memory.FreeableInputBuffer(name, memory.MemoryPlanningInfoForBuffer(tensor.size, tensor.size))
            for name, tensor in graph.tensors.items()
            if tensor.role == "activation"
        }
        self.nodes = [
            _Node(op.name, *([buffers[name] for name in names if name in buffers] for names in (op.writes, op.reads)))
            for op in graph.ops
        ]
        for node in self.nodes:
            for buffer in node.unmet_dependencies:
                buffer.mpi_buffer.succ_nodes.add(node)
                buffer.mpi_buffer.succ_nodes_for_ordering.add(node)
        self.results = {buffer.name: buffer for node in self.nodes for buffer in node.outputs}
        self.inputs = {
            name: buffer
            for name, buffer in buffers.items()
            if name not in self.results and buffer.mpi_buffer.succ_nodes
        }
        self.outputs = OrderedSet(graph.outputs)
        memory.assign_memory_planning_info_for_scheduler_nodes(self.nodes, {}, self.results, self.inputs)


def lpmf(model: Model, seconds: float) -> Attempt:
    graph = _Graph(model)
    return _attempt(
        lambda: memory.topological_sort_lpmf(graph.nodes, graph.inputs, graph.results, graph.outputs), seconds
    )


def bfs(model: Model, seconds: float) -> Attempt:
    nodes = _Graph(model).nodes
    return _attempt(lambda: memory.topological_sort_bfs(nodes), seconds)


def dfs(model: Model, seconds: float) -> Attempt:
    nodes = _Graph(model).nodes
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 2 * len(nodes)))  # It recurses on the graph's depth.
    return _attempt(lambda: memory.topological_sort_dfs(nodes), seconds)


def _attempt(sort: Callable[[], list[_Node]], seconds: float) -> Attempt:
    nodes, took = timed(sort, seconds)
    return Attempt({"order": [node.name for node in nodes]}, took)
