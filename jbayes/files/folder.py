"""A folder of results, which changes only once every new file is whole."""

import hashlib
import json
import os
import shutil
import signal
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from jbayes.tables.archive import DRAFT, replacing

SCRATCH = ".jbayes-scratch-"  # starts the name of a writer's folder of temporary files
_LOCK = ".jbayes-lock"
_LEDGER = ".jbayes-files.json"  # for each command, the digest of each file that it last wrote here


class Folder:
    """Where one command writes. Files of its last run that this one does not make are removed, so none is stale.

    A file that jbayes did not write, or that was edited since, is never lost: it is renamed.
    """

    def __init__(self, path: Path, command: str, inputs: Collection[Path]) -> None:
        self.path, self.command, self.inputs = path, command, inputs
        self.lock = FileLock(path / _LOCK)  # another run waits for it, and the system frees it if this one is killed

    def check(self, names: Iterable[str]) -> None:
        """Refuse before the work is done, rather than after."""
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if not nearest.is_dir():
            raise ValueError(f"Cannot write into {self.path}: {nearest} is a file, and not a folder.")
        if not os.access(nearest, os.W_OK):
            raise ValueError(f"Cannot write into {self.path}: you have no permission. Choose another --out.")
        for target in filter(Path.exists, (self.path / name for name in names)):
            if self._is_input(target):
                raise ValueError(f"The results would overwrite {target}, which is being read. Choose another --out.")
            try:
                target.open("rb+").close()
            except OSError as error:
                raise ValueError(f"Cannot replace {target} ({error.strerror}). Close it, if it is open.") from None

    def publish(self, writers: Mapping[str, Callable[[Path], None]]) -> list[str]:
        """Write each named file, and return a remark on each file that was set aside."""
        self.check(writers)
        self.path.mkdir(parents=True, exist_ok=True)
        with self.lock:
            self._clear_drafts()
            try:
                return self._replace(writers)
            except OSError as error:  # a full disk names no file, or else a draft that the user never sees
                if error.errno is None:
                    raise
                raise OSError(error.errno, os.strerror(error.errno), str(self.path)) from error

    def keep_copy(self, name: str) -> Path:
        """Copy the files of the last run into a new folder of about this name, inside this one."""
        spares = (self.path / f"{name}{f'-{k}' * (k > 1)}" for k in count(1))
        with self.lock, TemporaryDirectory(prefix=SCRATCH, dir=self.path) as scratch:
            (draft := Path(scratch) / name).mkdir()
            for file in self._ledger().get(self.command, {}):
                if file == Path(file).name and (self.path / file).is_file():
                    shutil.copy2(self.path / file, draft)
            return draft.rename(next(spare for spare in spares if not spare.exists()))

    def _clear_drafts(self) -> None:
        """Under the lock, any that are here were left by a run that was killed."""
        for path in self.path.iterdir():
            if path.name.startswith(SCRATCH):
                shutil.rmtree(path, ignore_errors=True)
            elif DRAFT.fullmatch(path.name) and path.is_file() and not self._is_input(path):
                path.unlink()

    def _replace(self, writers: Mapping[str, Callable[[Path], None]]) -> list[str]:
        ledger, remarks = self._ledger(), []
        ours = {entry for files in ledger.values() for entry in files.items()}
        stale = [name for name in ledger.get(self.command, {}) if name not in writers and name == Path(name).name]
        stale = [name for name in stale if not self._is_input(self.path / name)]
        self.check(stale)
        with ExitStack() as last, ExitStack() as drafts:
            ledger[self.command] = {}
            ledger_draft = drafts.enter_context(replacing(self.path / _LEDGER))
            for name, write in writers.items():
                draft = drafts.enter_context(replacing(self.path / name))
                write(draft)
                ledger[self.command][name] = _digest(draft)
            ledger_draft.write_text(json.dumps(ledger, indent=1), "utf-8")
            last.enter_context(_uninterrupted())
            for target in filter(Path.is_file, (self.path / name for name in [*writers, *stale])):
                if (target.name, _digest(target)) not in ours:
                    spares = (target.with_stem(f"{target.stem}.kept-{k}") for k in count(1))
                    spare = target.rename(next(spare for spare in spares if not spare.exists()))
                    remarks.append(f"{target} was not as jbayes left it, so it is kept as {spare.name}.")
                elif target.name in stale:
                    target.unlink()
        return remarks

    def _is_input(self, target: Path) -> bool:
        return target.exists() and any(map(target.samefile, self.inputs))

    def _ledger(self) -> dict[str, dict[str, str]]:
        try:
            return {key: dict(files) for key, files in json.loads((self.path / _LEDGER).read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Stopping among the renames would leave half of one run beside half of another."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in signals}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
