"""Whether a model in strips computes what its original does: its outputs, and the result of each stage."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnx import ModelProto, helper

from ...rules.strips import Rewritten, Step, Survey, region_of
from .comparing import compare
from .running import Chain, Session, Values
from .source import Source


def compare_strips(source: Source, original: ModelProto, edited: ModelProto, draft: Path, stripped: Rewritten) -> str:
    """Outputs alone show little, as many models give nearly the same ones for all random inputs."""
    graph, pieces = stripped.original, _pieces(stripped)
    watched = [*stripped.rejoined, *(step.origin for step in pieces.values())]
    # Beside the draft, since the system's temporary folder may be too small for the weights.
    with TemporaryDirectory(".tmp", ".optsolve-", draft.parent) as folder:
        before, after = Path(folder, "original.onnx"), Path(folder, "strips.onnx")
        source.write_part(_exposing(original, watched), before)
        source.write_part(_exposing(edited, [*stripped.rejoined, *pieces]), after)
        hint = "nothing was written"
        verdict = compare(source, lambda: Chain([after, draft]), [graph], hint, lambda: _CutSession(before, pieces))
    return f"{verdict}; the result of each stage was compared too"


class _CutSession(Session):
    """Gives the original's tensors in the pieces that the strips leave of them."""

    def __init__(self, file: Path, pieces: Mapping[str, Step]) -> None:
        super().__init__(file)
        self._pieces = pieces

    def run(self, feeds: Values) -> dict[str, Any]:
        results = super().run(feeds)
        cut = {name: results[step.origin].take(range(*step.rows), step.axis) for name, step in self._pieces.items()}
        unjoined = {step.origin for step in self._pieces.values()}
        return cut | {name: value for name, value in results.items() if name not in unjoined}


def _pieces(stripped: Rewritten) -> dict[str, Step]:
    """Of the results that later stages read without a join."""
    survey = Survey(stripped.original)
    exits = {name for stage in stripped.stages for name in region_of(survey, stage.ops).exits}
    unjoined = exits.difference(stripped.rejoined)
    return {name: step for name, step in stripped.steps.items() if step.action == "copy" and step.origin in unjoined}


def _exposing(model: ModelProto, names: Iterable[str]) -> ModelProto:
    """The new outputs come first, so that a difference is named near its cause."""
    probe, outputs = deepcopy(model), {value.name for value in model.graph.output}
    del probe.graph.output[:]
    added = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name not in outputs]
    probe.graph.output.extend([*added, *model.graph.output])
    return probe
