"""`plan` beside its stages run one after another, on real models and a board with two small accelerators.

    uv run --group benchmarks python benchmarks/plan.py DATA [--seconds 10] [--only GLOB]

DATA/onnx holds the models, and DATA/plan/small_accelerators.gdl the devices.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from fuse import header, measure, row

DIMS = {
    "all-MiniLM-L6-v2": ("batch_size=1", "sequence_length=128"),
    "bert_base.dynamic": ("batch=1", "sequence=128"),
    "hrnet_w18_small.dynamic": ("batch=1",),
}


def planned(model: Path, method: str, asked: argparse.Namespace) -> dict[str, Any] | None:
    """The saved answer of a fresh process, with its peak `megabytes`. None if there is no plan."""
    flags = ["--devices", asked.data / "plan/small_accelerators.gdl", "--objective", asked.objective]
    flags += ["--method", method, "--time-limit", str(asked.seconds), "--workers", str(asked.workers)]
    flags += [part for dim in DIMS.get(model.stem, ()) for part in ("--dim", dim)]
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "plan.json")
        cost = measure([Path(sys.executable).with_name("optsolve"), "plan", model, *flags, "-o", answer])
        return cost and json.loads(answer.read_text()) | {"megabytes": cost[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seconds", type=float, default=10, help="the time limit")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--objective", default="latency")
    parser.add_argument("--only", default="*", help="a pattern for the models' names")
    asked = parser.parse_args()
    print(header("Model", "Ops", "`exact`", "Bound", "Gap", "`sequential`", "Saved", "Seconds", "Peak MB"))
    ratios = []
    for model in sorted((asked.data / "onnx").glob(f"{asked.only}.onnx")):
        exact, sequence = (planned(model, method, asked) for method in ("exact", "sequential"))
        if exact is None:
            print(row(model.stem, "no plan", *["-"] * 7), flush=True)
            continue
        value, bound, compared = exact["objective"], exact["bound"], ["no plan", "-"]
        if sequence is not None:
            ratios.append(value / sequence["objective"])
            compared = [f"{sequence['objective']:,}", f"{1 - ratios[-1]:.2%}"]
        figures = f"{len(exact['order']):,}", f"{value:,}", f"{bound:,}", f"{1 - bound / value:.1%}"
        print(row(model.stem, *figures, *compared, f"{exact['seconds']:.2f}", f"{exact['megabytes']:,.0f}"), flush=True)
    if ratios:
        mean, worse = statistics.geometric_mean(ratios), sum(ratio > 1 for ratio in ratios)
        print(f"\nSaved {1 - mean:.1%} (geometric mean). Worse than the sequence on {worse} of {len(ratios)}.")


if __name__ == "__main__":
    main()
