"""Running models in ONNX Runtime, and telling whether two results differ by more than rounding."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...graph.errors import OptsolveError, missing_extra

Array = NDArray[Any]
Values = Mapping[str, Any]

_FATAL_ONLY = 4
_TOLERANCES = {8: 1e-6, 4: 2e-4, 2: 3e-2}
"""By a float's bytes. Attributes are stored in 32 bits, which limits what 64 can keep."""


class CannotRunError(OptsolveError):
    """ONNX Runtime refuses a model or its inputs."""


def has_runtime() -> bool:
    return find_spec("onnxruntime") is not None


def require_runtime(purpose: str) -> None:
    if not has_runtime():
        raise missing_extra("onnxruntime", purpose)


class Session:
    """With the runtime's optimiser off, as it has faults of its own."""

    def __init__(self, model: Path | bytes) -> None:
        import onnxruntime  # type: ignore[import-untyped]

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        options.enable_cpu_mem_arena = False
        options.add_session_config_entry("session.disable_prepacking", "1")
        if isinstance(model, bytes):
            options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
        except Exception as error:  # Its errors share no base class.
            raise CannotRunError(" ".join(str(error).split())) from None

    def run(self, feeds: Values) -> dict[str, Any]:
        names = [output.name for output in self._session.get_outputs()]
        wanted = {item.name: feeds[item.name] for item in self._session.get_inputs() if item.name in feeds}
        try:
            return dict(zip(names, self._session.run(names, wanted), strict=True))
        except Exception as error:
            raise CannotRunError(" ".join(str(error).split())) from None


class Chain:
    """Models that run in turn, each on the inputs and on the results of those before it. One is in memory at a time."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    def run(self, feeds: Values) -> dict[str, Any]:
        values = dict(feeds)
        for file in self._files:
            values |= Session(file).run(values)
        return values


def difference(expected: Any, got: Any) -> str | None:
    """Completes a sentence about an output; None if the two agree."""
    if isinstance(expected, list):
        if len(expected) != len(got):
            return f"has {len(got)} elements instead of {len(expected)}"
        return next(filter(None, map(difference, expected, got)), None)
    if (expected.dtype, expected.shape) != (got.dtype, got.shape):
        return f"is {got.dtype}{list(got.shape)} instead of {expected.dtype}{list(expected.shape)}"
    wrong = _wrong_floats(expected, got) if expected.dtype.kind == "f" else np.asarray(expected != got)
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        gaps = np.abs(expected[wrong].astype(np.float64) - got[wrong].astype(np.float64))
    worst = int(gaps.argmax())
    at = tuple(np.argwhere(wrong)[worst].tolist())
    size = f", by up to {gaps[worst]:.3g}" if np.isfinite(gaps[worst]) else ""
    return (
        f"differs in {len(gaps):,} of {expected.size:,} elements{size}: "
        f"at {list(at)}, expected {expected[at].item():.7g}, got {got[at].item():.7g}"
    )


def has_nans(results: Values) -> bool:
    arrays = [value for value in results.values() if isinstance(value, np.ndarray) and value.dtype.kind == "f"]
    return any(np.isnan(array).any() for array in arrays)


def _wrong_floats(expected: Array, got: Array) -> Array:
    """Rounding grows with an element and with its typical neighbours. A few huge ones, as in a mask, excuse nothing."""
    tolerance = _TOLERANCES.get(expected.itemsize, max(_TOLERANCES.values()))
    sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
    typical = min(float(np.median(sizes.astype(np.float64))), 1 / tolerance) if sizes.size else 1.0
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(got, expected, rtol=tolerance, atol=tolerance * typical, equal_nan=True))
