"""Reads DOT with Graphviz itself, and a trace by the rules of Perfetto's importer."""

import json
import os
import shutil
import subprocess
from itertools import pairwise

import pytest

needs_graphviz = pytest.mark.skipif(
    not shutil.which("dot") and not os.environ.get("OPTSOLVE_REQUIRE_GRAPHVIZ"), reason="Graphviz is not installed"
)


class Drawing:
    """What Graphviz would draw. Any warning of its own is a failure."""

    def __init__(self, text):
        done = subprocess.run(["dot", "-Tjson"], input=text, capture_output=True, encoding="utf-8", check=False)
        assert (done.returncode, done.stderr) == (0, "")
        drawn = json.loads(done.stdout)
        items = [item | {"lines": _lines(item)} for item in drawn.get("objects", [])]
        self.title = _lines(drawn)
        self.nodes = [item for item in items if "pos" in item]
        self.clusters = [
            (item["lines"], [items[n]["lines"][0] for n in item["nodes"]]) for item in items if "bb" in item
        ]
        self.edges = [(items[e["tail"]], items[e["head"]], _lines(e)) for e in drawn.get("edges", [])]

    def node(self, name):
        [node] = [node for node in self.nodes if node["lines"][0] == name and node["shape"] != "note"]
        return node

    def named_edges(self):
        return sorted((tail["lines"][0], head["lines"][0], lines) for tail, head, lines in self.edges)


def _lines(item):
    return [step["text"] for step in item.get("_ldraw_", []) if step["op"] == "T"]


class Trace:
    """Times are nanoseconds. Slices on a track must not overlap, and each end of an arrow must be on a slice."""

    def __init__(self, text):
        events = json.loads(text)["traceEvents"]
        self.devices = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
        tracks = {e["tid"]: (e["pid"], e["args"]["name"]) for e in events if e["name"] == "thread_name"}
        self.slices, self.counters = [], {}
        for event in events:
            if event["ph"] == "X":
                pid, track = tracks[event["tid"]]
                assert pid == event["pid"]
                start, length = _nanoseconds(event["ts"]), _nanoseconds(event["dur"])
                self.slices.append(
                    event | {"device": self.devices[pid], "track": track, "span": (start, start + length)}
                )
            elif event["ph"] == "C":
                points = self.counters.setdefault((self.devices[event["pid"]], event["name"]), [])
                points.append((_nanoseconds(event["ts"]), event["args"]["bytes"]))
        for tid in tracks:
            spans = sorted(item["span"] for item in self.slices if item["tid"] == tid)
            assert all(first[1] <= second[0] for first, second in pairwise(spans))
        starts, ends = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
        assert starts.keys() == ends.keys()
        assert all(starts[key]["ts"] <= ends[key]["ts"] for key in starts)
        self.arrows = [(self._bound(starts[key]), self._bound(ends[key])) for key in starts]

    def _bound(self, event):
        time = _nanoseconds(event["ts"])
        *_, last = (item for item in self.slices if item["tid"] == event["tid"] and item["span"][0] <= time)
        assert time <= last["span"][1]
        return last["cat"], last["name"], last["device"]


def _nanoseconds(microseconds):
    """Versions of Perfetto differ in whether they round or truncate."""
    assert int(microseconds * 1000) == round(microseconds * 1000)
    return int(microseconds * 1000)
