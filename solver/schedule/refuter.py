"""Raises the bound by showing that no order stays within a limit.

This module imports Numba, so import it inside `with run.start_up():`.
"""

from ..incumbent import Incumbent, Proof
from ..run import Run
from .cases import is_refuted_by_cases
from .precedences import Allowance, Precedences
from .problem import Order

_PROOF = Proof("search", "a lower peak would force dependencies between ops that no order can obey")
_BISECTIONS = 4
_SETTLING_SHARES = 4


class Refuter:
    def __init__(self, start: Precedences, best: Incumbent[Order], run: Run) -> None:
        self.known = start
        """Holds for the orders that are still of interest: those that beat the incumbent and meet the budget."""
        self._best, self._run = best, run

    def tighten(self, work: int) -> None:
        """Learn more of `known`, going on from where the last call stopped."""
        limit = self._limit()
        if found := self.known.within(limit, Allowance(self._run, work)):
            self.known = found
        else:
            self._rule_out(limit)

    def bisect(self, work: int) -> None:
        """Try the limit that would settle the question, then a few lower ones with less work each."""
        known, unit = self.known, self.known.problem.unit
        self._try(known, self._limit(), _SETTLING_SHARES * work)
        highest = self._limit() - unit
        for _ in range(_BISECTIONS):
            limit = (self._best.bound + highest) // (2 * unit) * unit
            if found := self._try(known, limit, work):
                known, highest = found, limit - unit

    def _try(self, known: Precedences, limit: int, work: int) -> Precedences | None:
        """What holds within the limit, unless that is ruled out."""
        if limit < self._best.bound:
            return None
        allowance = Allowance(self._run, work)
        found = known.within(limit, allowance)
        if found and not is_refuted_by_cases(found, allowance):
            return found
        self._rule_out(limit)
        return None

    def _limit(self) -> int:
        return self.known.problem.limit_below(self._best.objective or 0)

    def _rule_out(self, limit: int) -> None:
        self._best.raise_bound(limit + self.known.problem.unit, _PROOF)
