"""The user's constraints, each with the way to pose the problem without it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import Any

from ...graph.graph import Graph
from ...graph.hardware import Device, Link
from ...graph.units import format_bytes
from ...model import Model
from ..options import Options
from .problem import PlanProblem


@dataclass
class _Draft:
    """The parts of a problem that hold constraints, open to change."""

    options: Options
    devices: dict[str, Device]
    links: dict[tuple[str, str], Link]
    pins: dict[str, str]
    colocations: list[tuple[str, ...]]
    before: list[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Demand:
    text: str
    lift: Callable[[_Draft], object]


def demands_of(model: Model, options: Options) -> Iterator[Demand]:
    hardware, constraints = model.hardware, model.constraints
    for first, second in model.graph.before:
        yield Demand(f"`{first}` runs before `{second}`", partial(_unorder, (first, second)))
    for group in constraints.colocations:
        yield Demand(f"{', '.join(f'`{name}`' for name in group)} are colocated", partial(_part, group))
    for name, device_name in constraints.pins.items():
        yield Demand(f"`{name}` is pinned to `{device_name}`", partial(_unpin, name))
    for pair in permutations((device.name for device in hardware.devices), 2):
        if hardware.link(*pair) is None:
            yield Demand(f"there is no link from `{pair[0]}` to `{pair[1]}`", partial(_link, (pair[0], pair[1])))
    for device in hardware.devices:
        if unsupported := sorted({op.kind for op in model.graph.ops if not device.can_run(op)}):
            text = f"`{device.name}` does not support {', '.join(unsupported)}"
            yield Demand(text, partial(_unlimit, device.name, "supports"))
        if device.memory is not None:
            text = f"`{device.name}` has {format_bytes(device.memory)} of memory"
            yield Demand(text, partial(_unlimit, device.name, "memory"))
    if options.budget is not None:
        yield Demand(f"the budget is {format_bytes(options.budget)}", _unbudget)


def without(model: Model, options: Options, demands: Iterable[Demand]) -> PlanProblem:
    graph, hardware, constraints = model.graph, model.hardware, model.constraints
    devices = {device.name: device for device in hardware.devices}
    draft = _Draft(
        options, devices, dict(hardware.links), dict(constraints.pins), [*constraints.colocations], [*graph.before]
    )
    for demand in demands:
        demand.lift(draft)
    if len(draft.before) < len(graph.before):
        graph = Graph(graph.name, graph.tensors.values(), graph.ops, graph.outputs, draft.before, graph.opset)
    relaxed = replace(
        model,
        graph=graph,
        hardware=replace(hardware, devices=tuple(draft.devices.values()), links=draft.links),
        constraints=replace(constraints, pins=draft.pins, colocations=tuple(draft.colocations)),
    )
    return PlanProblem(relaxed, draft.options)


def _unorder(pair: tuple[str, str], draft: _Draft) -> None:
    draft.before.remove(pair)


def _part(group: tuple[str, ...], draft: _Draft) -> None:
    draft.colocations.remove(group)


def _unpin(name: str, draft: _Draft) -> None:
    del draft.pins[name]


def _link(pair: tuple[str, str], draft: _Draft) -> None:
    draft.links[pair] = Link()


def _unlimit(device: str, field: str, draft: _Draft) -> None:
    lifted: dict[str, Any] = {field: None}
    draft.devices[device] = replace(draft.devices[device], **lifted)


def _unbudget(draft: _Draft) -> None:
    draft.options = replace(draft.options, budget=None)
