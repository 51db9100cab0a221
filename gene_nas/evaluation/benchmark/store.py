"""Measurements on disk: a CSV file for each kind of job, and `manifest.json`, which says what each file holds."""

import csv
import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gene_nas.config import Recipe
from gene_nas.errors import UserError
from gene_nas.storage.files import hold, write_whole
from gene_nas.trial import Trial

FORMAT_VERSION = 1

Row = dict[str, float | None]

_GENE_FIELDS = ("gene", "train_loss", "u_sgd")


@dataclass(frozen=True)
class Assay:
    """One kind of job: training to step `stop`, an instrument, or an instrument after training."""

    seed: int
    instrument: str | None = None
    recipe: Recipe | None = None
    stop: int = 0

    @property
    def name(self) -> str:
        """
        >>> Assay(0, "naswot").name
        'naswot-seed0'
        """
        parts = [self.instrument or "training"]
        if self.recipe:
            changed = {name: value for name, value in asdict(self.recipe).items() if value != getattr(Recipe, name)}
            parts += [hashlib.sha256(json.dumps(changed, sort_keys=True).encode()).hexdigest()[:6], f"step{self.stop}"]
        return "-".join([*parts, f"seed{self.seed}"])


class Store:
    """A row holds a cell's seconds and measurements. That of a cell whose training diverged has its seconds alone."""

    def __init__(self, path: Path) -> None:
        self.path, self._manifest_path = path, path / "manifest.json"
        self._rows: dict[str, dict[int, Row]] = {}
        self.manifest: dict[str, Any] = {"format_version": FORMAT_VERSION, "assays": {}}
        if self._manifest_path.exists():
            try:
                self.manifest = json.loads(self._manifest_path.read_bytes())
                version = self.manifest["format_version"]
            except (ValueError, TypeError, KeyError) as error:
                raise UserError(f"{self._manifest_path} does not describe stored scores: {error!r}") from error
            if version != FORMAT_VERSION:
                raise UserError(f"{path} has format version {version}, and this gene-nas reads {FORMAT_VERSION}")

    def rows(self, assay: Assay) -> dict[int, Row]:
        if assay.name not in self._rows:
            path = self.path / f"{assay.name}.csv"
            try:
                self._rows[assay.name] = _parse(path.read_text(encoding="utf-8")) if path.exists() else {}
            except (ValueError, TypeError, KeyError) as error:
                raise UserError(f"{path} is damaged ({error!r}): restore it, or delete it to measure again") from error
        return self._rows[assay.name]

    def add(self, assay: Assay, trial: Trial, seconds: float) -> None:
        values = {name: trial.value(name) for name in _GENE_FIELDS if trial.gene is not None} | trial.measures
        rows = self.rows(assay)
        rows[trial.index] = {"seconds": round(seconds, 2)} | {k: v and float(f"{v:.7g}") for k, v in values.items()}
        text = io.StringIO()
        writer = csv.DictWriter(text, ["index", *max(rows.values(), key=len)], lineterminator="\n")
        writer.writeheader()
        writer.writerows({"index": index} | row for index, row in sorted(rows.items()))
        write_whole(self.path / f"{assay.name}.csv", text.getvalue().encode())

    def write_manifest(self) -> None:
        write_whole(self._manifest_path, (json.dumps(self.manifest, indent=2) + "\n").encode())


@contextmanager
def open_store(path: Path) -> Iterator[Store]:
    with hold(path, "benchmark"):
        yield Store(path)


def _parse(text: str) -> dict[int, Row]:
    return {
        int(row.pop("index")): {name: float(value) if value else None for name, value in row.items()}
        for row in csv.DictReader(text.splitlines())
    }
