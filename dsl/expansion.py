"""Bounds the work that loops and blocks cause. A look ahead refuses most excesses before any of it is done."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..graph.errors import OptsolveError
from ..graph.limits import MAX_BLOCK_DEPTH, MAX_EXPANSION, MAX_OPS
from ..graph.tensor import Tensor
from ..rules.expression import Binary, Call, Expression, Index, Name, Range, Unary
from ..rules.literals import check_list_limits
from ..rules.values import FUNCTIONS, Value, describe
from .journal import FatalError
from .scope import Binding, Scope
from .signatures import Callee, bind
from .syntax import Assignment, BlockDefinition, Loop, Return, Statement
from .walk import defined_words, expressions_in

Body = tuple[Statement, ...]

_PARTS_OF_A_STATEMENT = 25
_OPS_OF_A_STATEMENT = MAX_OPS // MAX_EXPANSION
"""A statement with more of either counts as several."""


class _Outline(NamedTuple):
    body: Body
    """Held so that its `id` stays its own."""
    size: int
    calls: list[tuple[str, Call]]
    loops: list[Loop]
    words: set[str]
    constants: list[tuple[str, Expression]]
    """Assignments that may need no op."""


class _Size(NamedTuple):
    """A count of statements, in which a loop whose range is not known yet is empty."""

    at_least: int
    is_exact: bool = True

    def plus(self, other: "_Size") -> "_Size":
        return _Size(self.at_least + other.at_least, self.is_exact and other.is_exact)


def loop_values(loop: Loop, scope: Scope) -> Sequence[Value]:
    if isinstance(loop.values, Range):
        first, end = scope.whole(loop.values.start), scope.whole(loop.values.stop)
        # `len` fails on a longer range, and this one is past the limit already.
        return range(first, min(end, first + MAX_EXPANSION + 1))
    values = scope.constant(loop.values)
    if not isinstance(values, tuple):
        raise OptsolveError(f"expected a range such as `0..4` or a list, found {describe(values)}", loop.values.at)
    return values


class Expansion:
    def __init__(self, callees: Mapping[str, Callee], dims: Scope) -> None:
        self._callees = callees
        self._dims = dims
        self._left = MAX_EXPANSION
        self._outlines: dict[int, _Outline] = {}
        self._block_sizes: dict[Hashable, _Size] = {}
        self._open_blocks: list[str] = []

    def admit_loop(self, loop: Loop, values: Sequence[Value], scope: Scope) -> None:
        self._spend(len(values) * self._outline(loop.body).size, self._loop_size(loop, values, scope).at_least)

    def admit_call(self, callee: Callee, given: Mapping[str, Value]) -> None:
        assert isinstance(callee.definition, BlockDefinition)
        size = self._block_size(callee, dict.fromkeys(callee.parameters))
        if self._may_grow(size):
            size = self._block_size(callee, given)
        self._spend(self._outline(callee.definition.body).size, size.at_least)

    def admit_names(self, count: int) -> None:
        self._spend(count, 0)

    def admit_range(self, count: int) -> None:
        self._spend(count // _PARTS_OF_A_STATEMENT, 0)

    def _spend(self, own: int, at_least: int) -> None:
        if max(own, at_least) > self._left:
            raise FatalError(f"loops and blocks expand to more than the limit of {MAX_EXPANSION:,} statements")
        self._left -= own

    def _may_grow(self, size: _Size) -> bool:
        """Whether a closer look could still change the verdict."""
        return not size.is_exact and size.at_least <= self._left

    def _outline(self, body: Body) -> _Outline:
        if id(body) not in self._outlines:
            self._outlines[id(body)] = _outline_of(body)
        return self._outlines[id(body)]

    def _loop_size(self, loop: Loop, values: Sequence[Value], scope: Scope, closely: bool = True) -> _Size:
        """A close look visits each iteration, where a range inside may depend on the variable or on an argument."""
        if not values:
            return _Size(0)
        each = self._iteration_size(loop, None, scope, closely=False)
        size = each._replace(at_least=len(values) * each.at_least)
        if not (closely and self._may_grow(size)):
            return size
        size = _Size(0)
        for value in values:
            size = size.plus(self._iteration_size(loop, value, scope, closely=True))
            if size.at_least > self._left:
                break
        return size

    def _iteration_size(self, loop: Loop, value: Value, scope: Scope, closely: bool) -> _Size:
        outline = self._outline(loop.body)
        ahead = scope.hiding(outline.words)
        ahead.locals[loop.variable.name] = Binding(value)
        return self._body_size(outline, ahead, closely)

    def _call_size(self, callee: Callee, call: Call, scope: Scope, closely: bool) -> _Size:
        size = self._block_size(callee, dict.fromkeys(callee.parameters))
        if not (closely and self._may_grow(size)) or any(map(_is_spread, call.arguments)):
            return size
        written = [*zip(callee.parameters, call.arguments, strict=False), *call.keywords]
        return self._block_size(callee, {key: _known(item, scope) for key, item in written if key in callee.parameters})

    def _block_size(self, callee: Callee, given: Mapping[str, Value]) -> _Size:
        """An argument that is not known yet is None. Zero for a call that is refused as recursive or too deep."""
        block, open_blocks = callee.definition, self._open_blocks
        if not isinstance(block, BlockDefinition) or callee.name in open_blocks or len(open_blocks) > MAX_BLOCK_DEPTH:
            return _Size(0)
        key = (callee.name, *((name, _without_names(value)) for name, value in given.items()))
        if key not in self._block_sizes:
            ahead = Scope(self._dims.hiding(callee.own_words))
            with suppress(OptsolveError):
                bind(callee, given, ahead, None)
            open_blocks.append(callee.name)
            try:
                self._block_sizes[key] = self._body_size(self._outline(block.body), ahead, closely=True)
            finally:
                open_blocks.pop()
        return self._block_sizes[key]

    def _body_size(self, outline: _Outline, ahead: Scope, closely: bool) -> _Size:
        size = _Size(outline.size)
        for name, expression in outline.constants:
            ahead.locals[name] = Binding(_known(expression, ahead))
        for name, call in outline.calls:
            if name in self._callees and size.at_least <= self._left:
                size = size.plus(self._call_size(self._callees[name], call, ahead, closely))
        for loop in outline.loops:
            try:
                values = loop_values(loop, ahead)
            except OptsolveError:
                size = size._replace(is_exact=False)
                continue
            if size.at_least <= self._left:
                size = size.plus(self._loop_size(loop, values, ahead, closely))
        return size


def _outline_of(body: Body) -> _Outline:
    loops = [statement for statement in body if isinstance(statement, Loop)]
    parts = list(expressions_in(tuple(statement for statement in body if not isinstance(statement, Loop))))
    calls = [(part.callee.name, part) for part in parts if isinstance(part, Call) and isinstance(part.callee, Name)]
    assignments = [statement for statement in body if isinstance(statement, Assignment)]
    returned = [value for statement in body if isinstance(statement, Return) for value in statement.values]
    ops = sum(map(_most_ops, [*(each.value for each in assignments), *returned]))
    constants = [
        (name.name, each.value)
        for each in assignments
        if isinstance(name := each.targets[0].reference, Name) and len(each.targets) == 1 and not _calls_op(each.value)
    ]
    size = max(1, len(body), len(parts) // _PARTS_OF_A_STATEMENT, -(-ops // _OPS_OF_A_STATEMENT))
    return _Outline(body, size, calls, loops, defined_words(body), constants)


def _most_ops(expression: Expression) -> int:
    """Arithmetic on constants looks like ops, and counts too."""
    match expression:
        case Call():
            return 1 + sum(map(_most_ops, expression.arguments))
        case Binary(_, left, right):
            return 1 + _most_ops(left) + _most_ops(right)
        case Unary(_, operand):
            return 1 + _most_ops(operand)
    return 0


def _calls_op(expression: Expression) -> bool:
    return isinstance(expression, Call) and not (
        isinstance(expression.callee, Name) and expression.callee.name in FUNCTIONS
    )


def _is_spread(argument: Expression) -> bool:
    return isinstance(argument, Index) and any(isinstance(item, Range) for item in argument.items)


def _known(expression: Expression, ahead: Scope) -> Value:
    """None where it takes an op, or a value that is not there yet."""
    with suppress(OptsolveError):
        if not _calls_op(expression):
            check_list_limits(value := ahead.constant(expression))
            return value
    return None


def _without_names(value: Value) -> Hashable:
    """Calls on tensors that differ only in name expand alike."""
    if isinstance(value, Tensor):
        return Tensor, value.dtype, value.shape, value.size, None if value.value is None else value.value.tobytes()
    return tuple(map(_without_names, value)) if type(value) is tuple else value
