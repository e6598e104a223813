"""A Dask cluster as a pool."""

import secrets
import time
from importlib.metadata import version
from typing import Any

from ...graph.errors import OptsolveError, missing_extra
from .pools import Job, Pool, PoolLostError
from .tasks import attempt_packed

CONNECT_SECONDS = 3
WAIT_FOR_WORKER_SECONDS = 60.0
_CHECK_EVERY_SECONDS = 1.0


class Cluster(Pool):
    """A task takes one of a worker's threads, so by default it solves on one."""

    threads = 1

    def __init__(self, address: str, jobs: int | None) -> None:
        self._address, self._most_slots = address, jobs
        self._client = _connect(address)
        self._executor = self._client.get_executor()
        self._checked = self._staffed = time.monotonic()
        try:
            self._count_slots()
            self._check_versions()
        except BaseException:
            self.close()
            raise

    def submit(self, parcel: bytes) -> Job:
        self._check_connection()
        job: Job = self._executor.submit(attempt_packed, parcel, secrets.token_hex(8))
        return job

    def check(self) -> None:
        if time.monotonic() - self._checked > _CHECK_EVERY_SECONDS:
            self._count_slots()
        if self._checked - self._staffed > WAIT_FOR_WORKER_SECONDS:
            raise PoolLostError(f"the cluster at `{self._address}` had no worker for {WAIT_FOR_WORKER_SECONDS:g} s")

    def close(self) -> None:
        self._client.close()

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise self._lost()

    def _lost(self) -> PoolLostError:
        return PoolLostError(f"lost the cluster at `{self._address}`")

    def _count_slots(self) -> None:
        """Workers may come and go."""
        self._check_connection()
        try:
            threads = sum(self._client.nthreads().values())
        except OSError:
            raise self._lost() from None
        self._checked = time.monotonic()
        if threads:
            self._staffed = self._checked
        self.slots = self._most_slots or max(1, threads)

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
