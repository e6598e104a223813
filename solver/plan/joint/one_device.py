"""On one device, what is live at each op, from which op runs first. This proves a peak far sooner than intervals do."""

from collections.abc import Iterator

from ortools.sat.python.cp_model import IntVar, LinearExpr, LiteralT

from ...place.sat.choices import weighted
from .lifetimes import Block
from .timing import Timing


def live_grains(timing: Timing, blocks: list[Block], grain: int) -> Iterator[LinearExpr]:
    """By op: at least what the arena holds while its kernel runs."""
    sequence = _Sequence(timing)
    menu = timing.choices.menu
    tensors = [block for block in blocks if block.name in menu.graph.tensors]
    for op in timing.choices.in_time(range(len(menu.alone))):
        live = dict(sequence.live_at(op, tensors))
        scratch = ((each, 0, menu.aligned(each.op.scratch) // grain) for each in menu.holders(op) if each.time)
        yield weighted(live.values(), (block.size // grain for block in live)) + timing.choices.total(scratch)


class _Sequence:
    def __init__(self, timing: Timing) -> None:
        self._timing, self._choices, self._menu = timing, timing.choices, timing.choices.menu
        self._sat = timing.choices.sat
        self._readers = {name: timing.readers(name) for name in self._menu.activations}
        self._later: dict[tuple[int, int], IntVar] = {}
        self._views: dict[str, list[int]] = {name: [] for name in self._menu.activations}
        for number, op in enumerate(self._menu.graph.ops):
            if op.view_of in self._views and op.name in self._views and self._menu.shares(op):
                self._views[op.view_of].append(number)

    def live_at(self, op: int, blocks: list[Block]) -> Iterator[tuple[Block, IntVar]]:
        never = self._choices.never
        for block in blocks:
            producer = self._menu.wiring.producer.get(block.name)
            is_unborn = never if producer is None else self._is_later(producer, op)
            if is_unborn is not self._choices.always and (uses := list(self._uses_from(op, block.name))):
                is_live = self._sat.new_bool_var("")
                for unless in uses:
                    self._sat.add_bool_or(is_live, ~block.is_present, is_unborn, *unless)
                yield block, is_live

    def _uses_from(self, op: int, name: str) -> Iterator[list[LiteralT]]:
        """Each way for the tensor or a view of it to be needed at the op or after, as literals that rule it out."""
        choices, wiring = self._choices, self._menu.wiring
        pending: list[tuple[str, list[LiteralT]]] = [(name, [])]
        while pending:
            name, unless = pending.pop()
            if name in wiring.outputs:
                yield unless
            users = [(user, choices.runs(variants)) for user, variants in self._readers[name].items()]
            if name in wiring.producer:
                users.append((wiring.producer[name], choices.is_home(name, 0)))
            for user, does_use in users:
                if (is_past := self._is_later(op, user)) is not choices.always:
                    yield [*unless, ~does_use, is_past]
            for alone in (self._menu.alone[view] for view in self._views[name]):
                pending.append((alone.op.name, [*unless, ~choices.runs([alone])]))

    def _is_later(self, one: int, other: int) -> IntVar:
        choices, ancestors = self._choices, self._timing.ancestors
        if one == other or one in ancestors[other]:
            return choices.never
        if (one, other) not in self._later:
            are_fused = choices.runs(each for each in self._menu.holders(one) if other in each.ops)
            if other in ancestors[one] and are_fused is choices.never:
                return choices.always
            self._later[one, other] = is_later = self._sat.new_bool_var("")
            start = self._timing.start
            self._sat.add(start[one] > start[other]).only_enforce_if(is_later)
            self._sat.add(start[one] <= start[other]).only_enforce_if(~is_later)
            if self._timing.copied.isdisjoint((one, other)):
                self._sat.add_exactly_one(is_later, are_fused, self._is_later(other, one))
        return self._later[one, other]
