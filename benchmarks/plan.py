"""`plan` beside its stages run one after another, on real models and a board with two small accelerators.

    uv run python benchmarks/plan.py DATA [--objective latency]

DATA/onnx holds the models, and DATA/plan/small_accelerators.gdl the devices. NAME.dynamic.onnx is taken for a copy of
NAME.onnx, and left out.
"""

import argparse
from pathlib import Path

from contest import Outcome, best_bound, legend, over, print_summary
from harness import arguments, files, in_fresh_process, print_header, print_row

import optsolve

METHODS = ("exact", "sequential")
DIMS = {"all-MiniLM-L6-v2": {"batch_size": 1, "sequence_length": 128}}


def planned(path: Path, method: str, asked: argparse.Namespace) -> Outcome:
    """The seconds are the result's own, which leave out imports and the loading of compiled kernels."""
    model = optsolve.load(path, dims=DIMS.get(path.stem), devices=asked.data / "plan/small_accelerators.gdl")
    result = optsolve.plan(model, method=method, objective=asked.objective, time_limit=asked.seconds)
    if result.objective is None:
        return Outcome("no answer", result.seconds, result.bound)
    return Outcome(result.objective if optsolve.verify(model, result) else "invalid", result.seconds, result.bound)


def main() -> None:
    parser = arguments(__doc__, seconds=2)
    parser.add_argument("--objective", default="latency")
    asked = parser.parse_args()
    names = [f"`{method}`" for method in METHODS]
    caption = f"Plans for {asked.objective}, each in a fresh process. {legend(asked.seconds)}"
    costs = (f"{cost}, {name}" for cost in ("Seconds", "Peak MB") for name in names)
    print_header(caption, "Model", "Best bound", *names, *costs)
    cases = {}
    for path in (path for path in files(asked.data / "onnx", ".onnx", asked.only) if not path.match("*.dynamic.onnx")):
        outcomes, peaks = zip(*(in_fresh_process(planned, path, method, asked) for method in METHODS), strict=True)
        cases[path.stem] = dict(zip(names, outcomes, strict=True))
        bound = best_bound(cases[path.stem])
        ratios = (over(outcome.value, bound) for outcome in outcomes)
        print_row(path.stem, bound, *ratios, *(outcome.seconds for outcome in outcomes), *peaks)
    print_summary(cases)


if __name__ == "__main__":
    main()
