"""Writing an allocation into its `.tflite` model: the ops in their new order, and the offline plan."""

from pathlib import Path
from typing import NamedTuple

from ...model import Model
from ...solver.result import Result
from ..output import write_whole
from .model_file import ALIGNMENT, unpack
from .names import Names
from .running import CannotRunError, Trial, run, steps_for
from .source import Source


class Draft(NamedTuple):
    """A file that has passed its checks."""

    content: bytes
    notes: list[str]
    arena: int
    """Head and tail; where the runtime cannot tell, the predicted head and what is added to the tail."""


class PlanWriter:
    def __init__(self, model: Model, target: Path, check: bool) -> None:
        self._source = Source(model, target, check)

    def write(self, result: Result) -> list[str]:
        """Returns notes for the user."""
        if result.order is None or result.offsets is None:
            return [f"there is no allocation, so nothing was written for `{self._source.target}`"]
        draft = planned_draft(self._source, result)
        write_whole(self._source.target, draft.content)
        return draft.notes


def planned_draft(source: Source, result: Result) -> Draft:
    original, notes = source.original_for(result)
    model = unpack(original, source.path)
    planned = source.planned(model, source.graph, Names(model).tensors, result)
    old_arena, new_arena, findings = _compare(source, original, planned)
    # The runtime's own planner would not honour a wider alignment.
    if old_arena is not None and old_arena <= new_arena and result.options["align"] == ALIGNMENT:
        findings.append("the new plan is not smaller, so the model keeps its own order and plan")
        return Draft(original, notes + findings, old_arena)
    return Draft(planned, notes + findings, new_arena)


def _compare(source: Source, original: bytes, planned: bytes) -> tuple[int | None, int, list[str]]:
    """The arena of each, and what is known of both."""
    old_head, new_head = map(source.predicted_head, (original, planned))
    steps, tensor_bytes = steps_for(source.graph), source.tensor_bytes(old_head, new_head)
    try:
        before = run(original, steps, tensor_bytes)
    except CannotRunError as error:
        return old_head, new_head or 0, source.unchecked(error, old_head, new_head)
    try:
        after = run(planned, steps, tensor_bytes)
    except CannotRunError as error:
        raise source.refusal(f"with the new plan, {error.message}") from None
    for output in before.differing_outputs(after):
        raise source.refusal(f"output {output} differs in TensorFlow Lite Micro with the new plan")
    notes = [arena_note(before, after), f"the outputs are {identical(after, steps)}", *proof_notes(before)]
    return before.arena, after.arena, notes


def arena_note(before: Trial, after: Trial) -> str:
    arena = f"head {before.head:,} -> {after.head:,} bytes, tail {before.tail:,} -> {after.tail:,} bytes"
    return f"arena in TensorFlow Lite Micro on this host: {arena}"


def identical(trial: Trial, steps: int) -> str:
    return f"identical, bit for bit, on {steps * len(trial.digests)} random inputs"


def proof_notes(trial: Trial) -> list[str]:
    if not (constant := trial.constant_outputs):
        return []
    which = "the outputs do" if len(constant) == len(trial.digests[0]) else f"the outputs numbered {constant} do"
    return [f"{which} not vary with the input, so their agreement proves nothing: test on real inputs"]
