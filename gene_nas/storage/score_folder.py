"""A benchmark's measurements on disk: a journal for each kind of job, and `manifest.json`, which describes them."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar

from gene_nas.errors import UserError
from gene_nas.spec import Recipe
from gene_nas.storage.folder import Folder, Migration
from gene_nas.storage.journal import Journal
from gene_nas.storage.migrations import score_rows_1_to_2, scores_1_to_2
from gene_nas.trial import Trial


@dataclass(frozen=True)
class JobKind:
    """What is done to each cell of one journal: training to step `stop`, a metric, or a metric after training."""

    seed: int
    metric: str | None = None
    recipe: Recipe | None = None
    stop: int = 0
    digest: str | None = None  # of the code of a user's metric

    @property
    def name(self) -> str:
        """The name of its journal, which differs wherever the results may.

        >>> JobKind(0, "naswot").name
        'naswot-seed0'
        """
        parts = [re.sub(r"[^\w-]", "-", self.metric or "training")[:60]]
        if self.digest:
            parts.append(_hash([self.metric, self.digest])[:12])
        if self.recipe:
            changed = {name: value for name, value in asdict(self.recipe).items() if value != getattr(Recipe, name)}
            parts += [_hash(changed)[:6], f"step{self.stop}"]
        return "-".join([*parts, f"seed{self.seed}"])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class JournalRecord:
    """What one journal holds, and what measured it."""

    kind: JobKind
    precision: str  # what `auto` came to for the first trial; later ones keep it
    hardware: list[str]


@dataclass(frozen=True)
class ImagesRecord:
    """The training images that everything in the folder was measured on."""

    images: int
    classes: int
    sha256: str


@dataclass(frozen=True)
class ScoresRecord:
    """The content of `manifest.json`."""

    data: ImagesRecord
    journals: dict[str, JournalRecord] = field(default_factory=dict)


class ScoreFolder(Folder[ScoresRecord]):
    """The folder `scores/DATASET` of a benchmark."""

    noun, activity, record_name, record_type = "a benchmark's scores", "benchmark", "manifest.json", ScoresRecord
    migrations: ClassVar[Mapping[int, Migration]] = {1: scores_1_to_2}

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._trials: dict[JobKind, dict[int, Trial]] = {}
        self._repaired: set[JobKind] = set()

    def trials(self, kind: JobKind) -> Mapping[int, Trial]:
        """Return the stored trials of one kind of job, by cell."""
        if kind not in self._trials:
            self._trials[kind] = {trial.index: trial for trial in (*self._rows(kind), *self._journal(kind).lines())}
        return self._trials[kind]

    def add(self, kind: JobKind, trial: Trial) -> None:
        self.trials(kind)
        if kind not in self._repaired:
            self._journal(kind).drop_torn_line()
            self._repaired.add(kind)
        self._journal(kind).append(trial)
        self._trials[kind][trial.index] = trial

    def _journal(self, kind: JobKind) -> Journal:
        return Journal(self.path / f"{kind.name}.jsonl", terse=True)

    def _rows(self, kind: JobKind) -> list[Trial]:
        """Read the CSV file that format 1 had in place of the journal."""
        path = self.path / f"{kind.name}.csv"
        try:
            text = path.read_text(encoding="utf-8") if path.exists() else ""
            return [Trial(**fields) for fields in score_rows_1_to_2(text, is_trained=kind.stop > 0)]
        except (ValueError, TypeError, KeyError) as error:
            raise UserError(f"{path} is damaged ({error!r}): restore it, or delete it to measure again") from error
