"""A search on disk: `run.json`, `trials.jsonl` and `summary.json`. docs/run-format.md describes them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gene_nas.errors import UserError
from gene_nas.settings import Settings
from gene_nas.storage.files import LOCK, PARTIAL, hold, write_whole, writing
from gene_nas.storage.journal import Journal

FORMAT_VERSION = 1
_AT_WORK = ".at-work"


@dataclass(frozen=True, kw_only=True)
class Record:
    """`run.json`."""

    settings: Settings
    data_sha256: str
    space_signature: dict[str, Any] | None = None  # of the user's own space
    precision: str  # what `auto` came to at the first launch; a resume keeps it
    launches: list[dict[str, Any]]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = Journal(path / "trials.jsonl")
        self._record_path = path / "run.json"
        self._summary_path = path / "summary.json"
        self._checkpoints = path / "checkpoints"

    @property
    def is_started(self) -> bool:
        return self._record_path.exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder or take over the run in it, for this process alone."""
        if self.is_started:
            self.read_record()
        elif self.path.exists() and not (self.path.is_dir() and self._is_unused()):
            raise UserError(f"{self.path} exists and is not a run: give --out a new or empty folder")
        with hold(self.path, "search"):
            yield

    @property
    def was_abandoned(self) -> bool:
        """Whether the last search's process ended in the middle of its work, perhaps by a candidate's doing."""
        return (self.path / _AT_WORK).exists()

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Leaves its mark only if the process is killed, or if something calls `sys.exit`."""
        mark = self.path / _AT_WORK
        with writing(mark):
            mark.touch()
        try:
            yield
        except (Exception, KeyboardInterrupt):
            with suppress(OSError):
                mark.unlink()
            raise
        mark.unlink(missing_ok=True)

    def read_record(self) -> Record:
        if not self.is_started:
            raise UserError(f"{self.path} is not a run folder: it has no {self._record_path.name}")
        try:
            fields = json.loads(self._record_path.read_bytes())
            version = fields.pop("format_version")
            if version == FORMAT_VERSION:
                return Record(**fields | {"settings": Settings.from_dict(fields["settings"])})
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UserError(f"{self._record_path} does not describe a run: {error!r}") from error
        raise UserError(
            f"{self.path} has format version {version}, and this gene-nas reads {FORMAT_VERSION}: upgrade it"
        )

    def write_record(self, record: Record) -> None:
        self._write(self._record_path, asdict(record))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(self._summary_path, summary)

    def read_summary(self) -> dict[str, Any]:
        try:
            return {**json.loads(self._summary_path.read_bytes())}
        except (OSError, ValueError, TypeError) as error:
            raise UserError(
                f"{self._summary_path} cannot be read ({error}): the search's command rewrites it"
            ) from error

    def write_checkpoint(self, index: int, steps: int, checkpoint: bytes) -> None:
        with writing(self._checkpoints):
            self._checkpoints.mkdir(exist_ok=True)
        write_whole(self._checkpoint(index, steps), checkpoint)

    def read_checkpoint(self, index: int, steps: int) -> bytes | None:
        path = self._checkpoint(index, steps)
        return path.read_bytes() if path.exists() else None

    def drop_checkpoint(self, index: int, steps: int) -> None:
        self._checkpoint(index, steps).unlink(missing_ok=True)

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self._checkpoints, ignore_errors=True)

    def _checkpoint(self, index: int, steps: int) -> Path:
        return self._checkpoints / f"{index}-{steps}.pt"

    def _is_unused(self) -> bool:
        return all(entry.name in (LOCK, PARTIAL, _AT_WORK, ".DS_Store") for entry in self.path.iterdir())

    def _write(self, path: Path, fields: dict[str, Any]) -> None:
        write_whole(path, (json.dumps({"format_version": FORMAT_VERSION} | fields, indent=2) + "\n").encode())
