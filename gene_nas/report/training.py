"""A full training as the page shows it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gene_nas.evaluation.regret import judge_training
from gene_nas.evaluation.truth import Truth
from gene_nas.report.wording import choice_text
from gene_nas.storage.training_folder import TrainingRecord


@dataclass
class TrainingView:
    """A training's record, with the ground truth and the space that draws its model, if there are any."""

    path: Path
    record: TrainingRecord
    truth: Truth | None = None
    space: Any = None

    @property
    def result(self) -> dict[str, Any]:
        """The figures of `training.json`, which are empty until the training ends."""
        return self.record.result or {}

    @property
    def params(self) -> dict[str, Any]:
        """The model's choices, if it comes from a space of choices."""
        with suppress(ValueError):
            if isinstance(params := json.loads(self.record.settings["arch"]), dict):
                return params
        return {}

    @property
    def shown_settings(self) -> dict[str, Any]:
        """The settings that had an effect, with the optimiser that was used in place of the recipe's."""
        settings = {name: value for name, value in self.record.settings.items() if value is not None}
        if optimizer := dict(self.result.get("optimizer", {})):
            for name in ("lr", "momentum", "weight_decay", "overrides_lr"):
                settings.pop(name, None)
            settings |= {"optimizer": optimizer.pop("name")} | {name: choice_text(v) for name, v in optimizer.items()}
        return settings

    @property
    def sample_noun(self) -> str:
        if "test_images" in self.result:
            return "image"
        return "row" if self.record.settings.get("target") else "sample"

    @property
    def quality(self) -> dict[str, Any] | None:
        """The assessment on the test samples."""
        return self.result.get("quality")

    @property
    def true_accuracy(self) -> float | None:
        return judge_training(self.path, self.record, self.truth)["true_accuracy"] if self.truth else None

    @property
    def drawing(self) -> str | None:
        """The space's SVG picture of the model, if it draws any."""
        return self.space.drawing(self.record.settings["arch"]) if hasattr(self.space, "drawing") else None
