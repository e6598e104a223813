"""A Dask cluster as a pool."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from ...graph.errors import OptsolveError, missing_extra
from ...graph.limits import MAX_WORKERS
from .pools import Job, Pool, PoolLostError, submit_to

CONNECT_SECONDS = 3
WAIT_FOR_WORKER_SECONDS = 60.0


class Cluster(Pool):
    """Each task is tied to one worker, or Dask would let a task that kills its worker go on to kill three more."""

    threads = 1
    """A task takes one of a worker's threads."""

    def __init__(self, address: str, jobs: int | None) -> None:
        self._address, self._most_slots = address, jobs
        self._client = _connect(address)
        self._threads_of = Counter[str]()
        self._worker_of: dict[Job, str] = {}
        self._last_staffed = time.monotonic()
        try:
            self.check()
            self._check_versions()
        except BaseException:
            self.close()
            raise

    def submit(self, parcel: bytes) -> Job:
        busy = Counter(self._worker_of.values())
        worker = min(self._threads_of, key=lambda name: busy[name] / self._threads_of[name])
        with self._connected():
            job = submit_to(self._client.get_executor(workers=[worker]), parcel)
        self._worker_of[job] = worker
        return job

    def check(self) -> None:
        """Workers come and go. The jobs of those that went are cancelled."""
        with self._connected():
            self._threads_of = Counter(self._client.nthreads())
        self._worker_of = {job: worker for job, worker in self._worker_of.items() if not job.done()}
        for job, worker in self._worker_of.items():
            if worker not in self._threads_of:
                job.cancel()
        self.slots = min(self._threads_of.total(), self._most_slots or MAX_WORKERS)
        if self.slots:
            self._last_staffed = time.monotonic()
        elif time.monotonic() - self._last_staffed > WAIT_FOR_WORKER_SECONDS:
            raise PoolLostError(f"the cluster at `{self._address}` had no worker for {WAIT_FOR_WORKER_SECONDS:g} s")

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        lost = PoolLostError(f"lost the cluster at `{self._address}`")
        if self._client.status != "running":
            raise lost
        try:
            yield
        except (OSError, RuntimeError):
            raise lost from None

    def _check_versions(self) -> None:
        ours = version("optsolve")
        for worker, theirs in self._client.run(version, "optsolve", on_error="return").items():
            if theirs != ours:
                found = f"optsolve {theirs}" if isinstance(theirs, str) else "no optsolve"
                raise OptsolveError(
                    f"the worker `{worker}` has {found}", hint=f"install version {ours} on every worker"
                )


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("cluster", "running on a Dask cluster") from None
    hint = "give the address of a running Dask scheduler, such as tcp://HOST:8786"
    if not isinstance(address, str) or not address.strip():  # Dask would start a cluster of its own.
        raise OptsolveError(f"{address!r} is not the address of a cluster", hint=hint)
    try:
        return Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError, RuntimeError):
        raise OptsolveError(f"cannot reach a cluster at `{address}`", hint=hint) from None
