"""Running a region of spatial ops a few rows at a time, so that its inner tensors never exist whole."""

from .dialect import ONNX, TFLITE, Dialect
from .expansion import expand
from .regions import Region, region_of, regions
from .rewriting import Rewritten, rewrite
from .stage import HALOS, Halo, Stage, Step, even_cuts
from .survey import Survey

__all__ = [
    "HALOS",
    "ONNX",
    "TFLITE",
    "Dialect",
    "Halo",
    "Region",
    "Rewritten",
    "Stage",
    "Step",
    "Survey",
    "even_cuts",
    "expand",
    "region_of",
    "regions",
    "rewrite",
]
