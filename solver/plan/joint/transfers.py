"""What crosses the links. Each literal is forced true when its transfer happens, and nothing gains by a false alarm."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from ortools.sat.python.cp_model import IntVar, LinearExpr

from ...place.sat.choices import weighted
from .choices import Choices

Staircase = list[tuple[int, IntVar]]
"""Rising nanoseconds, each with a literal that holds if a transfer takes at least that long."""


def arrival(choices: Choices, name: str, is_read: Mapping[int, IntVar]) -> Staircase:
    """For the slowest transfer to any of these devices that reads the tensor."""
    menu, stairs = choices.menu, _staircase(choices, name)
    for receiver, reads_there in is_read.items():
        times = {sender: menu.transfer(name, sender, receiver) for sender in menu.devices}
        for level, is_reached in stairs:
            nearer = (choices.is_home(name, at) for at, time in times.items() if time is not None and time < level)
            choices.sat.add_bool_or(is_reached, ~reads_there, *nearer)
    return stairs


def departure(choices: Choices, name: str, sender: int) -> Staircase:
    """For the slowest transfer from this device."""
    stairs = _staircase(choices, name)
    for receiver in choices.menu.devices:
        for level, is_reached in stairs:
            if (choices.menu.transfer(name, sender, receiver) or 0) >= level:
                choices.sat.add_bool_or(is_reached, ~choices.is_home(name, sender), ~choices.is_read(name, receiver))
    return stairs


def busy_time(choices: Choices, device: int, tick: int) -> LinearExpr:
    """Ticks of compute, and of transfers unless the device overlaps them."""
    if choices.menu.place.overlap[device]:
        return choices.load(device, tick)
    return choices.load(device, tick) + LinearExpr.sum([height(stairs, tick) for stairs in _paid(choices, device)])


def height(stairs: Staircase, tick: int) -> LinearExpr:
    steps = ((upper - lower) // tick for lower, upper in pairwise([0, *(level for level, _ in stairs)]))
    return weighted((literal for _, literal in stairs), steps)


def _paid(choices: Choices, device: int) -> Iterator[Staircase]:
    for name in choices.in_time(filter(choices.menu.is_sent, choices.menu.activations)):
        yield arrival(choices, name, {device: choices.is_read(name, device)})
        yield departure(choices, name, device)


def _staircase(choices: Choices, name: str) -> Staircase:
    return [(level, choices.sat.new_bool_var("")) for level in sorted(choices.menu.transfer_times[name]) if level]
