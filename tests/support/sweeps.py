"""Work for sweeps' tests. Worker processes import it from here."""

import os
import signal
import time
from pathlib import Path

from optsolve.api.sweep.cases import cases_of
from optsolve.api.sweep.running import Sweep
from optsolve.api.sweep.tasks import Task

CHAIN = """
dim N = 4
graph chain(x: f32[N]) {
  y = relu(x)
  return y
}
"""


def work(model, search, act="", log=None, then=None):
    if log:
        with Path(log).open("a") as file:
            file.write(f"{act}\n")
    if act == "die" or (act == "die once" and Path(log).read_text().count(act) == 1):
        os.kill(os.getpid(), signal.SIGKILL)
    if act == "raise":
        raise ValueError("no luck")
    if act == "hang":
        time.sleep(600)
    if act == "ctrl-c":
        raise KeyboardInterrupt
    size = model.graph.tensors["x"].size
    found = {"size": size, "act": act, "pid": os.getpid(), "workers": search["workers"], "then": then and then(size)}
    return found | {"interrupted": act == "cut short"}


def run(source, acts, arguments=None, **running):
    (case,) = cases_of(source)
    with Sweep(**running) as sweep:
        return sweep.run([Task(case, act, work, {"act": act, **(arguments or {})}) for act in acts])


def acts_done(outcomes):
    return [outcome.value and outcome.value["act"] for outcome in outcomes]
