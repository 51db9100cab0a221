"""A full training on disk: `training.json`, a checkpoint while it runs, and then the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from gene_nas.spec import Recipe
from gene_nas.spec.training import RECIPE_FIELDS
from gene_nas.storage.folder import Folder, Migration
from gene_nas.storage.member import Member
from gene_nas.storage.migrations import ImageReader, training_1_to_2, training_2_to_3
from gene_nas.trial import Fingerprint
from search_spaces import InputNeeds

MODEL_FILE = "model.safetensors"


@dataclass(frozen=True, kw_only=True)
class Ensemble:
    """What a training has chosen before its first step.

    Attributes:
        members: The networks to average, the winner first.
        why_no_more: Why there are fewer than were allowed, as a clause.
        keeps_inputs: Whether a refitted preparation must give the inputs that it gave in the search.
    """

    members: list[Member]
    why_no_more: str | None = None
    keeps_inputs: bool = False


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    """The content of `training.json`.

    docs/reference/formats.md describes the fields of `result`, which is None until the end.
    """

    settings: dict[str, Any]
    data_sha256: list[str]
    meaning_sha256: dict[str, str] = field(default_factory=dict)  # of the class names, the units and their like
    inputs: InputNeeds = field(default_factory=InputNeeds)
    image_reader: ImageReader = "standard"
    fingerprint: Fingerprint | None = None  # of the user's own model
    finalist_fingerprints: dict[str, Fingerprint] = field(default_factory=dict)  # of those that may join it
    ensemble: Ensemble | None = None
    result: dict[str, Any] | None = None


class TrainingFolder(Folder[TrainingRecord]):
    """The folder of a full training."""

    noun, activity, record_name, record_type = "a training", "training", "training.json", TrainingRecord
    migrations: ClassVar[Mapping[int, Migration]] = {1: training_1_to_2, 2: training_2_to_3}

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.model, self.exported, self.checkpoint = path / MODEL_FILE, path / "model.pt2", path / "checkpoint.pt"

    def read_record(self) -> TrainingRecord:
        """Read the record. A field of the recipe that is newer than the training has its default."""
        record = super().read_record()
        defaults = {name: getattr(Recipe, name) for name in RECIPE_FIELDS}
        return replace(record, settings=defaults | record.settings)

    def work_so_far(self) -> TrainingRecord | None:
        """Return the record, if the folder holds something that other settings would lose."""
        record = self.read_record() if self.is_started else None
        return record if record and (record.result or self._checkpoints() or self.model.exists()) else None

    def further_checkpoint(self, name: str) -> Path:
        """Return the checkpoint of any training but the winner's main one."""
        return self.path / f"checkpoint-{name}.pt"

    def drop_checkpoints(self) -> None:
        for checkpoint in self._checkpoints():
            checkpoint.unlink()

    def _checkpoints(self) -> list[Path]:
        further = self.path.glob("checkpoint-*-[0-9]*.pt")
        return [each for each in (self.checkpoint, *further) if each.exists()]
