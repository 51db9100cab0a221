"""A full training, from its checkpoint to its files."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gene_nas.api.training_folder import Record, TrainingFolder
from gene_nas.api.winner import Winner
from gene_nas.devices import reproducible
from gene_nas.errors import DivergedError, UserError
from gene_nas.search.signature import Signature
from gene_nas.search.worker import Worker, trained_shape
from gene_nas.storage.files import write_whole
from gene_nas.training.behaviour import behaviour
from gene_nas.training.classifier import Classifier, Preprocessing, count_correct, sample_logits
from gene_nas.training.course import Course
from gene_nas.training.export import ExportError, export_program
from gene_nas.training.model_file import Description, pack
from gene_nas.trial import Job

Watcher = Callable[[Course, Iterator[None]], None]

_SECONDS_BETWEEN_CHECKPOINTS = 15
_TRAINING_PER_SAVING = 20  # in time, at least: a large model on a slow disk is saved less often


def train_winner(winner: Winner, folder: TrainingFolder, device: str, threads: int, watch: Watcher) -> Record:
    """Do what the folder does not yet hold. `watch(course, advances)` runs the iterator out, and may display it."""
    worker, data = Worker(winner.problem.space, winner.split.train, device, threads), winner.split.train
    description = Description(
        space=winner.built_in_space,
        arch=winner.arch,
        shape=trained_shape(winner.recipe, data.classes),
        preprocessing=Preprocessing.of(data, winner.recipe.resolution),
        class_names=winner.split.class_names,
        seed=winner.seed,
    )
    record: Record = {
        "settings": winner.settings(),
        "data_sha256": [each.fingerprint() for each in (data, winner.split.test) if each],
        "network_signature": _signature(winner, description),
        "result": None,
    }
    with reproducible(worker.data.device, threads), _explained(winner):
        network, batches = worker.prepare(Job(winner.index, winner.arch, winner.recipe, winner.seed))
        course = Course(network, batches, winner.recipe, len(data), winner.seed)
        pack(network, description)  # what cannot be saved fails now, and not after hours
        with folder.locked():
            record = folder.begin(record)
            if not record["result"]:
                _resume(course, folder)
                watch(course, _advances(course, folder))
                classifier = Classifier(network, description.preprocessing, description.class_names)
                result = _judged(classifier.to(worker.data.device).eval(), winner)
                record["result"] = result | _saved(classifier.cpu(), description, folder) | _history(course, worker)
                folder.write_record(record)
            folder.checkpoint.unlink(missing_ok=True)
    return record


def _signature(winner: Winner, description: Description) -> Signature | None:
    """Of this one network, so that the other models in the user's file may change."""
    if winner.built_in_space:
        return None
    build = partial(winner.problem.space.build, winner.arch, description.shape)
    return {"size": 1, "networks": {winner.arch: behaviour(build, description.preprocessing.network_size)}}


@contextmanager
def _explained(winner: Winner) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        raise UserError(f"{error}: give an --lr below {winner.recipe.lr:g}, and a new --out") from error
    except (torch.OutOfMemoryError, MemoryError) as error:
        raise UserError(f"out of memory: give a --batch-size below {winner.recipe.batch_size}") from error
    except Exception as error:
        if winner.built_in_space or isinstance(error, UserError | OSError):
            raise
        raise UserError(f"the model {winner.arch!r} failed: {type(error).__name__}: {error}") from error


def _resume(course: Course, folder: TrainingFolder) -> None:
    if folder.checkpoint.exists():
        try:
            course.restore(folder.checkpoint.read_bytes())
        except Exception as error:  # a damaged archive can raise nearly anything
            raise UserError(
                f"{folder.checkpoint} cannot be read ({type(error).__name__}): delete it to train from the start"
            ) from error


def _advances(course: Course, folder: TrainingFolder) -> Iterator[None]:
    """Checkpoints are written between steps alone, so an interruption at any moment leaves one that is exact."""
    saved, cost = time.monotonic(), 0.0
    while course.step < course.total_steps:
        course.advance()
        now = time.monotonic()
        wait = max(_TRAINING_PER_SAVING * cost, 0 if course.is_between_epochs else _SECONDS_BETWEEN_CHECKPOINTS)
        if now - saved >= wait or course.step == course.total_steps:
            write_whole(folder.checkpoint, course.save())
            saved = time.monotonic()
            cost = saved - now
        yield


def _judged(classifier: Classifier, winner: Winner) -> dict[str, Any]:
    """The images are seen once, by the final weights: nothing is chosen by them."""
    test = winner.split.test
    correct = count_correct(classifier, test, winner.recipe.batch_size) if test else None
    return {
        "accuracy": 100 * (correct or 0) / len(test) if test else None,
        "correct": correct,
        "tested_on": winner.split.test_name,
        "test_images": len(test or ()),
        "train_images": len(winner.split.train),
    }


def _saved(classifier: Classifier, description: Description, folder: TrainingFolder) -> dict[str, Any]:
    """A network that cannot be exported still has its weights."""
    about: dict[str, Any] = {"input": description.preprocessing.describe(), "class_names": description.class_names}
    write_whole(folder.model, pack(classifier.network, replace(description, sample_logits=sample_logits(classifier))))
    try:
        write_whole(folder.exported, export_program(classifier, torch.rand(3, *classifier.input_shape), about))
    except ExportError as error:
        return about | {"export_error": str(error)}
    return about | {"export_error": None}


def _history(course: Course, worker: Worker) -> dict[str, Any]:
    return {
        "epoch_losses": course.epoch_losses,
        "seconds": round(course.seconds, 1),
        "hardware": worker.hardware._asdict(),
        "torch": torch.__version__,
    }
