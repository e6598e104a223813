from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from ..formats.answers import checked_answer, read_answer
from ..model import Model, check_model
from ..solver.options import checked_options
from ..solver.problems import problem_kind
from ..solver.result import Result
from ..solver.verification import Verification, verify_answer


def verify(model: Model, answer: Result | Mapping[str, Any] | str | PathLike[str]) -> Verification:
    """Score a result, its JSON fields or a saved file again, with the options and rules that it records."""
    check_model(model, or_buffer_list=True)
    if isinstance(answer, str | PathLike):
        saved = read_answer(Path(answer))
    else:
        saved = checked_answer(answer.to_dict() if isinstance(answer, Result) else answer, "the answer")
    kind = problem_kind(saved["problem"])
    options = checked_options(kind, {name: saved["options"].get(name) for name in kind.option_names})
    if kind.uses_rules:
        from ..dsl.rules import parse_rules

        texts = saved["options"].get("rules", [])
        model = replace(model, rules=[rule for text in texts for rule in parse_rules(text, "<saved rules>")])
    return verify_answer(kind.posed_on(model, options), model, options, saved)
