"""onnxscript's fusions for ONNX Runtime."""

from pathlib import Path

import onnx_ir
from onnxscript.rewriter.ort_fusions import optimize_for_ort


def optimize(source: Path, target: Path) -> None:
    model, _ = optimize_for_ort(onnx_ir.load(source))
    onnx_ir.save(model, target)
