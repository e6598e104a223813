"""Writing files whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ..graph.errors import OptsolveError


def check_target(path: Path, extensions: Iterable[str], sources: Iterable[Path] = ()) -> None:
    """Refuse before a long solve what would fail after it."""
    if path.suffix.lower() not in extensions:
        raise OptsolveError(f"cannot write `{path}`", hint=f"its name must end in {' or '.join(extensions)}")
    with _failing_clearly(path):
        if not path.parent.is_dir():
            raise OptsolveError(f"cannot write `{path}`: there is no folder `{path.parent}`")
        _check_replaceable(path)
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise OptsolveError(f"`{path}` is also an input, and will not be overwritten", hint="choose another name")


@contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Waits for others who do this in the same folder, where the system can lock one. It cannot be nested."""
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                folder = os.open(_real(path).parent, os.O_RDONLY)
                held.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
                held.callback(fcntl.flock, folder, fcntl.LOCK_UN)  # A forked child would hold it past the close.
        yield


def write_whole(path: Path, content: bytes) -> None:
    with drafted(path) as draft:
        draft.write_bytes(content)


@contextmanager
def drafted(path: Path, companion: str | None = None) -> Iterator[Path]:
    """A draft to write, which becomes `path` only if the block ends without an error.

    With a `companion`, the block also writes a file of that name beside the draft. Both arrive, or neither.
    Without one, the draft lies in the folder of `path`, where a model finds the weights that it shares.
    """
    target = _real(path)
    with _scratch_beside(target, path) as drafts:
        if companion:
            yield drafts / target.name
            _replace_all([drafts / companion, drafts / target.name], target)
            return
        draft = drafts.with_suffix(".draft.tmp")
        try:
            yield draft
            _settle(draft, target)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def drafted_together(path: Path) -> Iterator[Path]:
    """A folder to write in. If the block ends without an error, all its files arrive beside `path`, or none."""
    with _scratch_beside(path, path) as drafts:
        yield drafts
        _replace_all(sorted(drafts.iterdir()), path)


@contextmanager
def _scratch_beside(target: Path, name: Path) -> Iterator[Path]:
    with _failing_clearly(name), TemporaryDirectory(".tmp", ".optsolve-", target.parent) as scratch:
        yield Path(scratch)


@contextmanager
def _failing_clearly(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OptsolveError(f"cannot write `{path}`: {error.strerror or error}") from None


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, this raises nothing on a loop of links."""
    return Path(os.path.realpath(path))


def _check_replaceable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise OptsolveError(f"cannot write `{path}`: it is {'a folder' if path.is_dir() else 'not a plain file'}")


def _settle(draft: Path, target: Path) -> None:
    _check_replaceable(target)
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    if target.exists():
        shutil.copymode(target, draft)


def _replace_all(drafts: list[Path], beside: Path) -> None:
    """The slow part comes first. Each undo is noted before its step, so that Ctrl-C cannot fall between them."""
    for draft in drafts:
        _settle(draft, beside.with_name(draft.name))
    with taking_turns(beside), _scratch_beside(beside, beside) as replaced, ExitStack() as undo:
        for draft in drafts:
            place, old = beside.with_name(draft.name), replaced / draft.name
            undo.callback(_restore, place, old, draft)
            if place.exists():
                place.replace(old)
            draft.replace(place)
        undo.pop_all()


def _restore(place: Path, old: Path, draft: Path) -> None:
    if os.path.lexists(old):
        old.replace(place)
    elif not draft.exists():
        place.unlink()
