"""Runs a model and its version in strips, and compares their outputs and the tensors in which stages end."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .running import CannotRunError, Trial, run, steps_for
from .source import Source
from .write import arena_note, identical, proof_notes

_PROCESSES = 3


class Versions(NamedTuple):
    original: bytes
    stripped: bytes
    tapped_original: bytes
    tapped_stripped: bytes


def compare_strips(
    source: Source, versions: Versions, taps: Sequence[str], tensor_bytes: int
) -> tuple[Trial, Trial, list[str]]:
    """The arenas before and after, and notes. Raises `CannotRunError` only if the original cannot be run."""
    steps = steps_for(source.graph)
    with ThreadPoolExecutor(_PROCESSES) as pool:
        old = [pool.submit(run, versions.original, 0, tensor_bytes)]
        old.append(pool.submit(run, versions.tapped_original, steps, tensor_bytes))
        new = [pool.submit(run, each, steps, tensor_bytes) for each in (versions.stripped, versions.tapped_stripped)]
    before, expected = (trial.result() for trial in old)
    try:
        after, found = (trial.result() for trial in new)
    except CannotRunError as error:
        raise source.refusal(f"with strips, {error.message}") from None
    output_count = len(after.digests[0])
    for number in expected.differing_outputs(found):
        if number >= output_count:
            tensor = taps[number - output_count]
            raise source.refusal(f"`{tensor}` differs in TensorFlow Lite Micro with strips")
    for number in expected.differing_outputs(after):
        raise source.refusal(f"output {number} differs in TensorFlow Lite Micro with strips")
    count = len(taps)
    compared = f"the outputs and the {'result of the stage' if count == 1 else f'{count} results of the stages'}"
    notes = [arena_note(before, after), f"{compared} are {identical(after, steps)}"]
    return before, after, notes + _proof_notes(expected, after, taps)


def _proof_notes(tapped: Trial, untapped: Trial, taps: Sequence[str]) -> list[str]:
    """Constant outputs do no harm where every stage's result varies."""
    constant = set(tapped.constant_outputs)
    for name in (name for number, name in enumerate(taps, len(untapped.digests[0])) if number in constant):
        note = f"`{name}` does not vary with the input, so its agreement proves nothing: test on real inputs"
        return [note, *proof_notes(untapped)]
    return []
