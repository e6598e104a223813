"""The least arena, beside omnimalloc alone and the textbook CP-SAT model.

    uv run python benchmarks/allocate.py DATA [--part graphs|lists]

DATA/graphs holds .gdl files and DATA/buffers lists of buffers, each with a reference.csv that names them. The peers
only pack, so they get a graph in the file's order, where we choose the order too. Nothing is shared or aligned.
"""

from contest import Contest
from harness import arguments, listed

import optsolve

PEERS = {
    "omnimalloc default": "omnimalloc_alone:default",
    "omnimalloc search": "omnimalloc_alone:search",
    "Textbook CP-SAT": "textbook:allocate",
}


def main() -> None:
    asked = arguments(__doc__, seconds=2, parts=("graphs", "lists")).parse_args()
    contest = Contest(optsolve.allocate, ("exact", "fast"), PEERS, reuse="none", align=1)
    if "graphs" in asked.part:
        folder = asked.data / "graphs"
        paths = [folder / f"{row['name']}.gdl" for row in listed(folder, asked.only) if row["kind"] != "synthetic"]
        contest.hold("Arena bytes of real graphs.", paths, asked.seconds, folder)
    if "lists" in asked.part:
        folder = asked.data / "buffers"
        paths = [folder / f"{row['name']}.csv" for row in listed(folder, asked.only)]
        contest.hold("Arena bytes of lists of buffers.", paths, asked.seconds, folder)


if __name__ == "__main__":
    main()
