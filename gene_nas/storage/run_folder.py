"""A search on disk: `run.json`, `trials.jsonl` and `summary.json`. docs/reference/formats.md describes them."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any, ClassVar

from gene_nas.errors import UserError
from gene_nas.spec import SearchSpec
from gene_nas.storage.files import write_whole, writing
from gene_nas.storage.folder import Folder, Migration, encode
from gene_nas.storage.journal import Journal
from gene_nas.storage.migrations import ImageReader, run_1_to_2, run_2_to_3
from gene_nas.trial import Fingerprint

_AT_WORK = ".at-work"  # which earlier releases left in the folder of a search that was killed


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """The content of `run.json`."""

    settings: SearchSpec
    data_sha256: str
    latencies_sha256: str | None = None  # of a table of latencies
    image_reader: ImageReader = "standard"
    space_size: int | None = None
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)  # besides those in the journal
    outdated: list[str] = field(default_factory=list)  # measurements in the journal that a resume must take again
    revisions: dict[str, int] = field(default_factory=dict)  # of the measurements that are not outdated; else 1
    precision: str  # what `auto` came to at the first launch; a resume keeps it
    device: str | None = None  # the kind that the first launch computed on; a resume keeps it
    cut_generations: list[int] = field(default_factory=list)  # those that a time budget ended early
    class_names: list[str] | None = None
    data_notices: list[str] = field(default_factory=list)  # such as that a column gives the target away
    baselines: dict[str, dict[str, Any]] | None = None  # each one's `Assessment` on the validation samples
    launches: list[dict[str, Any]] = field(default_factory=list)


class RunFolder(Folder[RunRecord]):
    """The folder of a search."""

    noun, activity, record_name, record_type = "a run", "search", "run.json", RunRecord
    migrations: ClassVar[Mapping[int, Migration]] = {1: run_1_to_2, 2: run_2_to_3}

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.journal = Journal(path / "trials.jsonl")
        self.timings = Journal(path / "timings.jsonl", terse=True)
        self._summary_path, self._checkpoints = path / "summary.json", path / "checkpoints"
        self._outputs = path / "validation"

    def is_foreign(self, entry: Path) -> bool:
        return entry.name != _AT_WORK and super().is_foreign(entry)

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_whole(self._summary_path, f"{encode(summary, self.version)}\n".encode())

    def read_summary(self) -> dict[str, Any]:
        """Return the summary, which is empty if the search has not yet written one."""
        try:
            return {**json.loads(self._summary_path.read_bytes())} if self._summary_path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise UserError(
                f"{self._summary_path} cannot be read ({error}): resuming the search rewrites it"
            ) from error

    def write_checkpoint(self, index: int, steps: int, checkpoint: bytes) -> None:
        with writing(self._checkpoints):
            self._checkpoints.mkdir(exist_ok=True)
        write_whole(self._checkpoint(index, steps), checkpoint)

    def read_checkpoint(self, index: int, steps: int) -> bytes | None:
        path = self._checkpoint(index, steps)
        return path.read_bytes() if steps and path.exists() else None

    def drop_checkpoint(self, index: int, steps: int) -> None:
        if steps:
            self._checkpoint(index, steps).unlink(missing_ok=True)

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self._checkpoints, ignore_errors=True)

    def write_outputs(self, index: int, repeat: int, outputs: bytes) -> None:
        """Keep a finalist's outputs for the validation samples, by which `train` judges an average."""
        with writing(self._outputs):
            self._outputs.mkdir(exist_ok=True)
        write_whole(self._outputs / f"{index}-{repeat}.safetensors", outputs)

    def read_outputs(self, index: int) -> list[bytes]:
        """Return those of each repeat, up to the first that is missing."""
        paths = (self._outputs / f"{index}-{repeat}.safetensors" for repeat in count())
        return [path.read_bytes() for path in takewhile(Path.exists, paths)]

    def _checkpoint(self, index: int, steps: int) -> Path:
        return self._checkpoints / f"{index}-{steps}.pt"
