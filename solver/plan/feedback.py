"""Revises the sequence's choices in the light of what the later stages found."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...graph.errors import InvalidAnswerError
from ...graph.index import Ints
from ...rules.match import Match
from ..fuse.problem import Selection
from ..incumbent import Incumbent
from ..run import Run
from .fit.fitter import Draft, Fitter
from .problem import Kernels, Plan, PlanProblem
from .refusion import Refuser, by_source_op, carried_over, is_local
from .sequence import Sequence
from .settling import Settler
from .spilling import spilled

_QUICK_WORK = 500_000
"""Kernels scheduled by one annealing: about a twentieth of a second."""
_LONG_WORK = 4_000_000
_TRIAL_WORK = 60_000
_UNDOING_ROUNDS = 6
_FRUITLESS_ROUNDS = 3
_TRIALS_A_ROUND = 40


class Feedback:
    def __init__(self, problem: PlanProblem, method: str, best: Incumbent[Plan], run: Run) -> None:
        self._problem, self._method, self._best = problem, method, best
        self._settler = Settler(problem, method, best)
        self._refuser = Refuser(problem, run)
        self._random = np.random.default_rng(run.seed % 2**63)
        self._banned: set[Match] = set()
        """Those that were found to overflow an arena."""

    def revise(self, first: Sequence, run: Run) -> None:
        """A fixed amount of work."""
        Fitter(self._problem, first.kernels, run).load()
        if self._best.answer is not None and not run.expired:
            self._settler.adopt(self._best.answer.timetable, run)
        steps: list[Callable[[Run], None]] = [partial(self._spill, first.kernels), partial(self._repair, first)]
        for step in (*steps, self._refuse, self._untie, self._refuse, self._fall_back):
            if not run.expired:
                step(run.share(0.6))

    def search(self, run: Run) -> None:
        """Until some rounds in a row gain nothing. The placer's own method then has what time is left."""
        fruitless = 0
        while fruitless < _FRUITLESS_ROUNDS and not run.expired and self._settler.leader:
            before = self._best.objective
            self._try_single_matches(run.share(0.3))
            self._refit(run.share(0.3))
            self._replace("fast", run.share(0.3))
            self._refuse(run.share(0.3))
            fruitless = fruitless + 1 if self._best.objective == before else 0
        if not self._problem.is_for_bytes:
            self._replace(self._method, run.share(0.9))
        elif leader := self._settler.leader:
            self._settler.on_one_device(leader.kernels, run)

    def _spill(self, kernels: Kernels, run: Run) -> None:
        if (device := spilled(kernels.place)) is not None:
            self._settler.fit(kernels, device, np.arange(len(device)), _QUICK_WORK, run)

    def _repair(self, first: Sequence, run: Run) -> None:
        """Keep the sequence's fusions as far as they fit."""
        settler, kernels = self._settler, first.kernels
        if not first.timetables:
            return
        given = settler.adopt(first.timetables[0], run)
        starts = first.timetables if given.is_crowded.any() else first.timetables[:1]
        drafts = [settler.fit(kernels, start.device, start.order, _QUICK_WORK, run.share(0.5)) for start in starts]
        self._undo_what_crowds(min(drafts, key=lambda draft: draft.rank), run)
        if (first.timetables[0].held + given.peak > kernels.place.memory).any() and not run.expired:
            settler.place(kernels, "fast", None, _QUICK_WORK, run)

    def _undo_what_crowds(self, draft: Draft, run: Run) -> None:
        """First the fusions that run at an overflow or at the peak, and if there are none, those live across it."""
        banned: set[Match] = set()
        for _ in range(_UNDOING_ROUNDS):
            matches = [kernel.match for kernel in draft.kernels.fused.kernels]
            for is_blamed in (draft.is_crowded, draft.crowding_kernels()):
                if blamed := {match for kernel in np.flatnonzero(is_blamed) if (match := matches[kernel])}:
                    break
            if not blamed or run.expired:
                return
            banned |= blamed
            selection = self._refuser.amended(draft.kernels.selection, banned, self._homes(draft))
            if (revised := self._with_fusions(draft, selection, _QUICK_WORK, run)) is None:
                return
            if revised.excess < draft.excess:
                self._banned |= blamed
            draft = revised

    def _refuse(self, run: Run) -> None:
        """Fuse again at the prices of the devices that the ops landed on: within each device, then across them."""
        for may_cross in (False, True)[: self._problem.place.device_count]:
            if (leader := self._settler.leader) is None or run.expired:
                return
            home = self._homes(leader)
            wanted = {m for m in self._refuser.matches if m not in self._banned and (may_cross or is_local(m, home))}
            selection = self._refuser.for_devices(home, wanted.__contains__)
            if set(selection) != set(leader.kernels.selection):
                draft = self._with_fusions(leader, selection, _QUICK_WORK, run)
                if draft is not None and draft.excess:
                    self._undo_what_crowds(draft, run)

    def _untie(self, run: Run) -> None:
        """Place afresh, fused for the quickest device, and without the fusions that tie parallel branches."""
        place, refuser = self._problem.place, self._refuser
        if place.device_count == 1:
            return
        quickest = np.full(place.op_count, place.time.sum(axis=0).argmin())
        chains = refuser.for_devices(quickest, lambda m: m not in self._banned and refuser.is_chain(m))
        if not run.expired and (kernels := self._kernels(chains)):
            self._settler.place(kernels, "fast", None, _QUICK_WORK, run)

    def _fall_back(self, run: Run) -> None:
        """No fusion at all, when nothing fits yet or bytes are what counts."""
        problem, settler = self._problem, self._settler
        is_unfused = settler.leader is not None and not settler.leader.kernels.selection
        if self._best.answer is not None and not problem.is_for_bytes and not is_unfused and settler.leader:
            return
        unfused = problem.kernels(())
        draft = settler.place(unfused, "fast", None, _QUICK_WORK, run.share(0.4))
        if self._best.answer is None or problem.is_for_bytes:
            if draft is not None and not run.expired:
                settler.fit(unfused, draft.device, settler.lean_order(unfused, run.share(0.3)), _QUICK_WORK, run)
            for kernels in dict.fromkeys([settler.leader.kernels if settler.leader else unfused, unfused]):
                if self._best.answer is None or problem.place.device_count == 1:
                    settler.on_one_device(kernels, run.share(0.5))
        self._refuse(run)

    def _try_single_matches(self, run: Run) -> None:
        """Undo or force one match at a time."""
        matches = self._refuser.matches
        for number in self._random.permutation(len(matches))[:_TRIALS_A_ROUND].tolist():
            if (leader := self._settler.leader) is None or run.expired:
                return
            match, chosen = matches[number], leader.kernels.selection
            wanted, banned = (chosen, {match}) if match in chosen else ((match, *chosen), set())
            self._with_fusions(leader, self._refuser.amended(wanted, banned, self._homes(leader)), _TRIAL_WORK, run)

    def _refit(self, run: Run) -> None:
        if (leader := self._settler.leader) and not run.expired:
            self._undo_what_crowds(self._settler.fit(leader.kernels, leader.device, leader.order, _LONG_WORK, run), run)

    def _replace(self, method: str, run: Run) -> None:
        if (leader := self._settler.leader) and not run.expired and self._problem.place.device_count > 1:
            self._settler.place(leader.kernels, method, leader, _QUICK_WORK, run)

    def _with_fusions(self, draft: Draft, selection: Selection, work: int, run: Run) -> Draft | None:
        kernels = None if run.expired else self._kernels(selection)
        if kernels is None or run.expired:
            return None
        step = by_source_op(self._problem, draft.kernels, np.argsort(draft.order))
        start = carried_over(kernels, self._homes(draft), step)
        return None if start is None else self._settler.fit(kernels, *start, work, run)

    def _homes(self, draft: Draft) -> Ints:
        return by_source_op(self._problem, draft.kernels, draft.device)

    def _kernels(self, selection: Selection) -> Kernels | None:
        try:
            return self._problem.kernels(selection)
        except InvalidAnswerError:
            return None
