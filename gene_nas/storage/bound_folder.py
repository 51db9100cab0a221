"""A bound experiment on disk: `bound.json` and its figures. docs/reference/formats.md describes them."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gene_nas.errors import UserError
from gene_nas.storage.files import write_whole
from gene_nas.storage.folder import Folder

FIGURES = MACHINE_FIGURE, BOUND_FIGURE, NOISE_FIGURE = "kernel-machine.png", "bound.png", "label-noise.png"

Level = dict[str, Any]  # the results at one level of label noise


@dataclass(frozen=True, kw_only=True)
class BoundRecord:
    """The part of `bound.json` that says what was run. The first level's results lie beside these fields."""

    settings: dict[str, Any]
    data_sha256: str | None = None
    label_noise: float
    sweep: list[Level]


class BoundFolder(Folder[BoundRecord]):
    """The folder of a bound experiment, which gains levels of label noise and never loses one."""

    noun, activity, record_name, record_type = "a bound experiment", "experiment", "bound.json", BoundRecord

    def is_foreign(self, entry: Path) -> bool:
        """The folder may hold anything but a picture that would be overwritten."""
        return entry.name in FIGURES

    def levels(
        self, settings: Mapping[str, Any], data_sha256: str, wanted: Collection[float] = ()
    ) -> dict[float, Level]:
        """Return the stored results by label noise.

        A folder with other settings or other images is refused. One that does not say which images it used must hold
        all the `wanted` levels.
        """
        if not self.is_started:
            return {}
        record, report = self.read_record(), json.loads(self._record_path.read_bytes())
        self.require_same(settings, record.settings)
        if record.data_sha256 not in (None, data_sha256):
            raise UserError(f"{self.path} holds an experiment on other images: give a new `out`")
        first = {
            name: report[name] for name in report if name not in ("format_version", "settings", "data_sha256", "sweep")
        }
        origin = {name: first.get(name) for name in ("version", "hardware")}
        levels = {level["label_noise"]: origin | level for level in record.sweep or [first]}
        if record.data_sha256 is None and not levels.keys() >= set(wanted):
            raise UserError(f"{self.path} does not say which images it used: give a new `out` for a new level")
        return levels

    def report(self, settings: Mapping[str, Any], data_sha256: str | None, levels: list[Level]) -> dict[str, Any]:
        """Return the content of `bound.json` for these results. A started folder keeps its own digest."""
        if self.is_started:
            data_sha256 = self.read_record().data_sha256
        return {
            "format_version": self.version,
            "data_sha256": data_sha256,
            "settings": {**settings, "label_noise": [level["label_noise"] for level in levels]},
            **levels[0],
            "sweep": levels if len(levels) > 1 else [],
        }

    def write(self, report: Mapping[str, Any], pictures: Mapping[str, bytes]) -> None:
        write_whole(self._record_path, f"{json.dumps(report, indent=1, allow_nan=False)}\n".encode())
        for name, picture in pictures.items():
            write_whole(self.path / name, picture)
