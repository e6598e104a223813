"""Problems without fusion whose optimum no plan can beat, whatever it fuses.

Any plan becomes an answer to them that costs no more: run a kernel's ops side by side in its slot, and run a recomputed
op with its first copy.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...graph.costs import op_time
from ...graph.graph import Graph
from ...graph.index import NOBODY, ints
from ...graph.tensor import Tensor
from ..buffers import storage_owners
from ..fuse.candidates import Candidate
from ..fuse.fused_op import fused_op
from ..place.problem import PlaceProblem, footprints
from ..run import Run
from .problem import PlanProblem
from .shares import TimedKernel, shares


def relaxed_graph(problem: PlanProblem, candidates: Sequence[Candidate]) -> Graph:
    """The graph with size 0 for each buffer that some match can hide, or can part from its views."""
    graph, wiring = problem.model.graph, problem.fuse.wiring
    if not candidates:
        return graph
    hidden: set[str] = set()
    for candidate in candidates:
        match = candidate.match
        views = [op for op in match.ops if graph.ops[op].view_of is not None]
        hidden.update(name for name in wiring.inner_results(match) if name not in candidate.writes)
        hidden.update(wiring.results_of([*match.recomputed, *views]))
    index, owner = graph.index, storage_owners(graph, "views")
    is_free = np.isin(owner, owner[ints(index.tensor_id[name] for name in hidden)]) & index.is_activation
    tensors = (Tensor(t.name, 0) if free else t for t, free in zip(graph.tensors.values(), is_free, strict=True))
    return Graph(graph.name, tensors, graph.ops, graph.outputs, graph.before, graph.opset)


def usable(problem: PlanProblem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Without those whose own operands and results overflow the budget. Views of one buffer count once."""
    if problem.options.budget is None or not candidates:
        return list(candidates)
    index = problem.model.graph.index
    owner = storage_owners(problem.model.graph, "views")
    size, owners = (index.size * index.is_activation[owner]).tolist(), owner.tolist()

    def footprint(candidate: Candidate) -> int:
        tensors = sorted((index.tensor_id[name] for name in candidate.reads + candidate.writes), key=size.__getitem__)
        return sum({owners[tensor]: size[tensor] for tensor in tensors}.values())

    return [candidate for candidate in candidates if footprint(candidate) <= problem.options.budget]


def relaxed_placement(problem: PlanProblem, candidates: Sequence[Candidate], graph: Graph, run: Run) -> PlaceProblem:
    """Each op takes a share of every kernel that can hold it, and nothing waits for an op that it could recompute."""
    place = problem.place
    if graph is problem.model.graph:
        return place
    is_copied = np.zeros(place.op_count, bool)
    is_copied[ints(op for candidate in candidates for op in candidate.match.recomputed)] = True
    producer = place.producer[place.flow_tensor]
    flows, edges = (producer == NOBODY) | ~is_copied[producer], ~is_copied[place.edge_source]
    alone = map(tuple, (place.time * ~is_copied[:, None]).T.tolist())
    times = list(zip(alone, _kernel_times(problem, candidates), strict=True))
    columns = {timed: ints(shares(*timed, run)) for timed in dict.fromkeys(times)}
    return replace(
        place,
        time=np.column_stack([columns[timed] for timed in times]),
        footprint=footprints(graph),
        flow_op=place.flow_op[flows],
        flow_tensor=place.flow_tensor[flows],
        edge_source=place.edge_source[edges],
        edge_target=place.edge_target[edges],
    )


def _kernel_times(problem: PlanProblem, candidates: Sequence[Candidate]) -> list[tuple[TimedKernel, ...]]:
    """By device."""
    fuse, matches = problem.fuse, [candidate.match for candidate in candidates]
    by_twin = {twin: [_least_time(problem, each, twin) for each in candidates] for twin in set(problem.twins)}
    return [
        tuple((m.ops, time) for m, time in zip(matches, by_twin[twin], strict=True) if device in fuse.devices_of(m))
        for device, twin in zip(fuse.devices, problem.twins, strict=True)
    ]


def _least_time(problem: PlanProblem, candidate: Candidate, device: int) -> int:
    """A kernel is quickest when it writes no inner result but the graph's outputs."""
    fuse = problem.fuse
    if device == 0 and not candidate.match.kept:
        return candidate.cost
    return op_time(fuse.graph, fused_op(fuse, candidate.match, fuse.wiring.outputs), fuse.devices[device])
