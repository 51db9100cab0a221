"""Going on with a full training in its folder: only on the same settings, data and code, and from a checkpoint."""

import hashlib
import json
import time
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gene_nas.errors import UserError
from gene_nas.search.training_job import TrainingJob
from gene_nas.storage import checkpoints
from gene_nas.storage.files import write_whole
from gene_nas.storage.model_file import Member, ModelRecord, unpack
from gene_nas.storage.training_folder import TrainingFolder, TrainingRecord
from gene_nas.tasks.interface import Interface
from gene_nas.tasks.tables.columns import Category, Number, Text
from gene_nas.tasks.tables.preparation import Preparation
from gene_nas.training.fingerprint import difference, take_fingerprint
from gene_nas.training.trainer import Trainer

_SECONDS_BETWEEN_CHECKPOINTS = 15
_TRAINING_PER_SAVING = 20  # in time, at least: a large model on a slow disk is saved less often


def meaning_digests(interface: Interface) -> dict[str, str]:
    """Return a digest of each thing that gives the samples their meaning, under its name in messages.

    The samples' own digests are taken of encoded numbers, which stay the same when classes are renamed or units change.
    """
    table = interface.table or Preparation(())
    numbers = table.of_kind(Number)
    pixel_range = interface.images.pixel_range if interface.images else ()
    parts = {
        "the names of the classes": [unicodedata.normalize("NFC", name) for name in interface.class_names or ()],
        "the scale of the target": [float(value) for value in interface.target_scale],
        "the shape of the inputs": [int(side) for side in interface.shape.input_shape],
        "the scale of the pixels": [float(value) for value in pixel_range],
        "the names or the kinds of the columns": [(each.name, each.kind) for each in table.used],
        "the names of the categories": [each.categories for each in table.of_kind(Category)],
        "the words of the texts": [each.words for each in table.of_kind(Text)],
        "the units of the columns": [(each.unit, each.scale.offset, each.scale.divisor) for each in numbers],
    }
    return {name: hashlib.sha256(json.dumps(part).encode()).hexdigest() for name, part in parts.items()}


def new_record(job: TrainingJob) -> TrainingRecord:
    """Return the record of a training that has not begun."""
    task = job.task
    spec = job.spec
    sets = [task.train, task.test, job.refit_task and job.refit_task.train]
    record = TrainingRecord(
        settings=job.settings(),
        data_sha256=[each.fingerprint() for each in sets if each],
        meaning_sha256=meaning_digests(task.interface(spec.recipe)),
        inputs=spec.inputs,
    )
    if spec.built_in_space and task.loss_fn is None:
        return record
    others = {t.arch: take_fingerprint(job.candidate(Member(arch=t.arch))) for t in job.finalists.trials[1:]}
    return replace(record, fingerprint=take_fingerprint(job.candidate(job.winner)), finalist_fingerprints=others)


def record_to_continue(folder: TrainingFolder, record: TrainingRecord) -> TrainingRecord:
    """Return the folder's record if its training is finished, and else `record`, which then replaces it.

    A finished training whose model file is lost or damaged is done again.

    Raises:
        UserError: The folder holds work on other settings, data or code.
    """
    stored = folder.work_so_far()
    if stored:
        saved = _saved_model(folder, stored)
        folder.require_same(record.settings, stored.settings)
        _require_same_data(record, stored, saved)
        _require_same_code(record, stored)
        if stored.result and saved:
            return stored
        record = replace(record, image_reader=stored.image_reader, ensemble=stored.ensemble)
    folder.write_record(record)
    return record


def _saved_model(folder: TrainingFolder, stored: TrainingRecord) -> ModelRecord | None:
    """Return the record of the folder's model file, unless that is lost, damaged or another than the training wrote."""
    try:
        _, saved = unpack(folder.model)
    except (UserError, FileNotFoundError):
        return None
    expected = (stored.result or {}).get("model_sha256")
    if expected in (None, hashlib.sha256(folder.model.read_bytes()).hexdigest()):
        return saved
    return None


def _require_same_data(record: TrainingRecord, stored: TrainingRecord, saved: ModelRecord | None) -> None:
    if record.data_sha256 != stored.data_sha256:
        raise UserError("the training was started on other data: repeat `dataset` and `data_dir`, or give a new `out`")
    before = stored.meaning_sha256
    if saved and not before:
        before = meaning_digests(saved.interface)
    for name, digest in record.meaning_sha256.items():
        if before.get(name, digest) != digest:
            raise UserError(
                f"the training was started on other data, which differed in {name}: restore that, or give a new `out`"
            )


def _require_same_code(record: TrainingRecord, stored: TrainingRecord) -> None:
    winner = record.settings["arch"]
    before = {winner: stored.fingerprint} | stored.finalist_fingerprints
    for arch, now in ({winner: record.fingerprint} | record.finalist_fingerprints).items():
        earlier = before.get(arch)
        if now and earlier and (change := difference(now, earlier)):
            raise UserError(f"{arch!r} {change} than when the training started: restore it, or give a new `out`")


def load_checkpoint(trainer: Trainer, checkpoint: Path) -> None:
    """Bring the trainer to its checkpoint, if it has one."""
    if checkpoint.exists():
        try:
            trainer.load_state_dict(checkpoints.from_bytes(checkpoint.read_bytes()))
        except Exception as error:  # a damaged archive can raise nearly anything
            raise UserError(
                f"{checkpoint} cannot be read ({type(error).__name__}): delete it to train from the start"
            ) from error


def checkpointed_steps(trainer: Trainer, checkpoint: Path) -> Iterator[None]:
    """Train, with checkpoints between steps alone, so that an interruption at any moment leaves one that is exact."""
    saved = time.monotonic()
    cost = 0.0
    for _ in trainer.steps_until(trainer.total_steps):
        now = time.monotonic()
        ends_epoch = trainer.step % trainer.steps_per_epoch == 0
        wait = max(_TRAINING_PER_SAVING * cost, 0 if ends_epoch else _SECONDS_BETWEEN_CHECKPOINTS)
        if now - saved >= wait or trainer.step == trainer.total_steps:
            write_whole(checkpoint, checkpoints.to_bytes(trainer.state_dict()))
            saved = time.monotonic()
            cost = saved - now
        yield
