"""Re-scores a saved answer with the problem's evaluator alone. No search code is imported."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ..graph.errors import InvalidAnswerError
from ..graph.units import format_amount
from ..model import Model
from .display import Displayed, Line, Page, printable
from .fields import required, whole_number
from .fingerprint import fingerprint
from .incumbent import CUT, NO_PROOF
from .judge import Judge
from .options import Options
from .problems import ProblemKind


@dataclass(frozen=True, repr=False)
class Verification(Displayed):
    """True when the answer holds."""

    fault: str | None = None
    """Why it does not."""
    objective: int | None = None
    """The evaluator's own score."""
    bound: int | None = None
    """As much of the saved bound as could be recomputed without a search; None if nothing."""
    unit: str = ""

    def __bool__(self) -> bool:
        return self.fault is None

    def to_dict(self) -> dict[str, Any]:
        return {"valid": bool(self), **asdict(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1)

    def __repr__(self) -> str:
        return f"<Verification {printable(headline(self))}>"

    def _page(self) -> Page:
        yield Line(headline(self), "bold")
        if self.bound is not None:
            yield Line(f"A bound of {format_amount(self.bound, self.unit)} was recomputed and holds.")
        elif self:
            yield Line("Its bound was not checked: that would take a search.")


def headline(verdict: Verification) -> str:
    if not verdict:
        return f"rejected: {verdict.fault}"
    if verdict.objective is None:
        return "verified: nothing fits the budget"
    return f"verified: the answer is valid and scores {format_amount(verdict.objective, verdict.unit)}"


def verify_answer(kind: ProblemKind, model: Model, options: Options, saved: Mapping[str, Any]) -> Verification:
    judge = kind.judge(model, options)
    try:
        _check_same_problem(kind, model, options, saved)
        bound = whole_number(saved.get("bound"), "`bound`")
        recomputed = _recomputed_bound(judge, required(saved, "proof"), bound)
        if saved.get("objective") is None:
            _check_refutation(kind, options, saved, recomputed)
            return Verification(bound=recomputed, unit=judge.unit)
        objective = judge.evaluate(judge.decode(saved))
        _check_claims(kind, options, saved, objective, bound)
    except InvalidAnswerError as fault:
        return Verification(str(fault), unit=judge.unit)
    return Verification(None, objective, recomputed, judge.unit)


def _check_same_problem(kind: ProblemKind, model: Model, options: Options, saved: Mapping[str, Any]) -> None:
    if required(saved.get("options"), "fingerprint") != fingerprint(kind, model, options):
        what = "graph, devices or constraints" if kind.uses_devices else "graph"
        raise InvalidAnswerError(f"the answer was made for another {what}", hint="give the files that it was made from")


def _recomputed_bound(judge: Judge[Any, Any], proof: Mapping[str, Any], claimed: int) -> int | None:
    supported = 0 if required(proof, "kind") == NO_PROOF.kind else judge.recompute_bound(proof)
    if supported is None:
        cut = proof.get(CUT)
        if cut is None or required(cut, "kind") != CUT:
            return None
        claimed, supported = whole_number(cut.get("bound"), "the cut's `bound`"), judge.recompute_bound(cut)
    if supported is not None and supported < claimed:
        raise InvalidAnswerError(f"the answer claims a bound of {claimed:,}, but its proof gives {supported:,}")
    return None if supported is None else claimed


def _check_refutation(kind: ProblemKind, options: Options, saved: Mapping[str, Any], bound: int | None) -> None:
    if saved.get("status") != "infeasible":
        raise InvalidAnswerError("the file holds no answer to score")
    if not kind.budget_caps_objective or bound is None or options.budget is None or bound <= options.budget:
        raise InvalidAnswerError("the file holds no answer to score, and no proof that can be checked without a search")


def _check_claims(kind: ProblemKind, options: Options, saved: Mapping[str, Any], objective: int, bound: int) -> None:
    claimed = whole_number(saved["objective"], "`objective`")
    if claimed != objective:
        raise InvalidAnswerError(f"the answer claims {claimed:,}, but it scores {objective:,}")
    if bound > objective:
        raise InvalidAnswerError(f"the bound of {bound:,} is above the answer's own score of {objective:,}")
    status = "optimal" if bound == objective else "feasible"
    if saved.get("status") != status:
        raise InvalidAnswerError(f"the status is `{saved.get('status')}`, but objective and bound make it `{status}`")
    if kind.budget_caps_objective and options.budget is not None and objective > options.budget:
        raise InvalidAnswerError(f"the answer needs {objective:,} bytes, more than its budget of {options.budget:,}")
