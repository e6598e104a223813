"""Whether a model in strips computes what its original does: its outputs, and the result of each stage."""

from collections.abc import Iterable
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

from onnx import ModelProto, helper

from ...rules.strips import Rewritten
from .comparing import compare
from .running import Chain, Session
from .source import Source


def compare_strips(source: Source, original: ModelProto, edited: ModelProto, draft: Path, stripped: Rewritten) -> str:
    """Outputs alone show little, as many models give nearly the same ones for all random inputs."""
    graph, watched = stripped.original, stripped.rejoined
    # Beside the draft, since the system's temporary folder may be too small for the weights.
    with TemporaryDirectory(".tmp", ".optsolve-", draft.parent) as folder:
        before, after = Path(folder, "original.onnx"), Path(folder, "strips.onnx")
        source.write_part(_exposing(original, watched), before)
        source.write_part(_exposing(edited, watched), after)
        hint = "nothing was written"
        verdict = compare(source, lambda: Chain([after, draft]), [graph], hint, lambda: Session(before))
    return f"{verdict}; the result of each stage was compared too"


def _exposing(model: ModelProto, names: Iterable[str]) -> ModelProto:
    """The new outputs come first, so that a difference is named near its cause."""
    probe, outputs = deepcopy(model), {value.name for value in model.graph.output}
    del probe.graph.output[:]
    added = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name not in outputs]
    probe.graph.output.extend([*added, *model.graph.output])
    return probe
