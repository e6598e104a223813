"""Placement beside HEFT, Mt-KaHyPar alone and the textbook CP-SAT models, and pipelines beside published optima.

    uv run python benchmarks/place.py DATA [--part latency|throughput|pipeline]

DATA/latency holds task graphs as .gdl, and DATA/throughput the workloads of Tarnawski et al. with a reference.csv.
"""

from pathlib import Path
from statistics import geometric_mean

from contest import Contest
from harness import arguments, figure, files, listed, print_header, print_row

import optsolve

LATENCY_PEERS = {"HEFT": "heft:latency", "Textbook CP-SAT": "textbook:latency"}
THROUGHPUT_PEERS = {"Mt-KaHyPar": "mt_kahypar:throughput", "Textbook CP-SAT": "textbook:throughput"}
ROUNDING = 1e-4
"""The workloads give milliseconds as floats."""


def print_pipelines(folder: Path, only: str, seconds: float) -> None:
    caption = "Pipelines by `fast`, beside the authors' exact dynamic programme, whose times are recorded ones."
    print_header(caption, "Workload", "Ops", "Ours, ns", "Authors', ns", "Reached", "Seconds", "Authors' CPU seconds")
    contest = Contest(optsolve.place, ["fast"], {}, objective="throughput", pipeline=True)
    reached, ratios = 0, []
    for workload in (row for row in listed(folder, only) if row["authors_dp_exact"] == "1"):
        (ours,) = contest.run(optsolve.load(folder / f"{workload['name']}.json"), seconds).values()
        optimum, recorded = int(workload["authors_dp_ns"]), float(workload["authors_dp_cpu_seconds"])
        is_reached = isinstance(ours.value, int) and ours.value <= optimum * (1 + ROUNDING)
        reached += is_reached
        ratios.append(recorded / ours.seconds)
        verdict = "yes" if is_reached else "NO"
        print_row(workload["name"], int(workload["ops"]), ours.value, optimum, verdict, ours.seconds, recorded)
    if ratios:
        mean, least, most = map(figure, (geometric_mean(ratios), min(ratios), max(ratios)))
        print(
            f"\nReached {reached} of {len(ratios)}. Their time over ours: {mean} (geometric mean), {least} to {most}."
        )


def main() -> None:
    asked = arguments(__doc__, seconds=2, parts=("latency", "throughput", "pipeline")).parse_args()
    tasks, workloads = asked.data / "latency", asked.data / "throughput"
    if "latency" in asked.part:
        contest = Contest(optsolve.place, ("exact", "fast"), LATENCY_PEERS, objective="latency")
        contest.hold("Latency in nanoseconds.", files(tasks, ".gdl", asked.only), asked.seconds, tasks)
    if "throughput" in asked.part:
        contest = Contest(optsolve.place, ("exact", "fast"), THROUGHPUT_PEERS, objective="throughput")
        paths = [workloads / f"{row['name']}.json" for row in listed(workloads, asked.only)]
        contest.hold("Nanoseconds a sample, without the pipeline rule.", paths, asked.seconds, workloads)
    if "pipeline" in asked.part:
        print_pipelines(workloads, asked.only, asked.seconds)


if __name__ == "__main__":
    main()
