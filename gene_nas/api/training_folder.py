"""A full training on disk: `training.json`, a checkpoint while it runs, and then the model."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gene_nas.errors import UserError
from gene_nas.search.signature import require_same_space
from gene_nas.storage.files import LOCK, PARTIAL, hold, write_whole
from gene_nas.training.model_file import MODEL_FILE

FORMAT_VERSION = 1

Record = dict[str, Any]

_FIELDS = {"settings", "data_sha256", "network_signature", "result"}


class TrainingFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.exported = path, path / MODEL_FILE, path / "model.pt2"
        self.checkpoint, self._record = path / "checkpoint.pt", path / "training.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder or take over the training in it, for this process alone."""
        if self._record.is_file():
            self._read()
        elif self.path.is_file() or {each.name for each in self.path.glob("*")} - {LOCK, PARTIAL, ".DS_Store"}:
            raise UserError(f"{self.path} exists and is not a training: give --out a new or empty folder")
        with hold(self.path, "training"):
            yield

    def begin(self, record: Record) -> Record:
        """The record to go on with. Other settings are refused once there is something to lose."""
        stored = self._read() if self._record.exists() else None
        if stored and (stored["result"] or self.checkpoint.exists() or self.model.exists()):
            _require_same(record, stored)
            if stored["result"] and self.model.exists():
                return stored
        self.write_record(record)
        return record

    def write_record(self, record: Record) -> None:
        write_whole(self._record, (json.dumps({"format_version": FORMAT_VERSION} | record, indent=2) + "\n").encode())

    def _read(self) -> Record:
        try:
            record = json.loads(self._record.read_bytes())
            version = record.pop("format_version")
            if version == FORMAT_VERSION and (missing := _FIELDS - record.keys()):
                raise KeyError(*missing)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise UserError(f"{self._record} does not describe a training ({error!r}): give a new --out") from error
        if version != FORMAT_VERSION:
            raise UserError(
                f"{self.path} has format version {version}, and this gene-nas reads {FORMAT_VERSION}: upgrade it"
            )
        return record


def _require_same(new: Record, old: Record) -> None:
    now, before = new["settings"], old["settings"]
    if changed := [f"{key} was {before.get(key)} and is now {now[key]}" for key in now if now[key] != before.get(key)]:
        raise UserError(
            f"the training was started with other settings: {', '.join(changed)}. Repeat those, or give a new --out"
        )
    if new["data_sha256"] != old["data_sha256"]:
        raise UserError(
            "the training was started on other images: repeat --dataset and --data-dir, or give a new --out"
        )
    require_same_space(new["network_signature"], old["network_signature"])
