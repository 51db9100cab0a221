"""The full training of a winner, from its checkpoint to its files."""

import hashlib
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch

from gene_nas.devices import describe, is_out_of_memory, reproducible
from gene_nas.errors import DivergedError, UserError
from gene_nas.metrics.metric import Candidate
from gene_nas.models.export import ExportError, export_program
from gene_nas.models.predictor import Predictor, make_predictor, sample_outputs
from gene_nas.search.result import baselines_that_win
from gene_nas.spec import Recipe, Resources, TrainingSpec
from gene_nas.storage import checkpoints
from gene_nas.storage.files import write_whole
from gene_nas.storage.model_file import ModelRecord, input_formats, pack, unpack
from gene_nas.storage.training_folder import TrainingFolder, TrainingRecord
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import Task, reference_tensor
from gene_nas.training.fidelity import require_trained_function
from gene_nas.training.fingerprint import difference, take_fingerprint
from gene_nas.training.judging import ValidationCurve, epoch_losses, judge_model
from gene_nas.training.trainer import Trainer
from search_spaces import Space

Watcher = Callable[[Trainer, ValidationCurve, Iterator[None]], None]

_SECONDS_BETWEEN_CHECKPOINTS = 15
_TRAINING_PER_SAVING = 20  # in time, at least: a large model on a slow disk is saved less often


@dataclass(frozen=True)
class TrainingResult:
    """A finished training.

    Attributes:
        path: Its folder, which `load_model`, `predict`, `export_model` and `write_report` take.
        model: The trained model, as `load_model` gives it.
        result: The figures of `training.json`, which docs/reference/formats.md describes.
        settings: What determined the weights.
    """

    path: Path
    model: Predictor
    result: dict[str, Any]
    settings: dict[str, Any]


RECIPE_FIELDS = tuple(field.name for field in fields(Recipe) if not field.name.startswith("probe_"))


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """All that a full training needs: its spec, with the space and the task that the spec names."""

    spec: TrainingSpec
    resources: Resources
    space: Space
    task: Task
    folder: TrainingFolder
    device: torch.device
    seen_by_search: bool  # whether the search that chose the model had the test samples

    def settings(self) -> dict[str, Any]:
        """Return what determines the weights. The user's own data and space may move: they are known by content."""
        spec = self.spec
        return {
            "space": spec.built_in_space,
            "arch": spec.arch,
            "dataset": None if spec.has_own_data else spec.dataset,
            "target": self.task.interface(spec.recipe).target,
            "holdout": spec.holdout,
            "seed": spec.seed,
            **{name: getattr(spec.recipe, name) for name in RECIPE_FIELDS},
        }


def run_training(plan: TrainingJob, watch: Watcher) -> TrainingResult:
    """Do what the plan's folder does not yet hold. `watch(trainer, curve, steps)` runs the steps."""
    task, recipe, folder = plan.task, plan.spec.recipe, plan.folder
    device, threads = plan.device, plan.resources.threads
    candidate = Candidate(plan.space, plan.spec.arch, task, recipe, recipe, plan.spec.seed, device)
    with reproducible(device, threads), seeded(plan.spec.seed, device), torch.enable_grad(), _explained(plan):
        record = TrainingRecord(
            settings=plan.settings(),
            data_sha256=[each.fingerprint() for each in (task.train, task.test) if each],
            inputs=plan.spec.inputs,
            eight_bit=plan.spec.eight_bit,
            fingerprint=None if plan.spec.built_in_space and task.loss_fn is None else take_fingerprint(candidate),
        )
        network, optimizer = candidate.initial(recipe)
        batches, curve = (
            task.batches(recipe, plan.spec.seed, reference_tensor(network)),
            ValidationCurve(task, plan.spec.metric),
        )
        trainer = Trainer(network, optimizer, candidate.loss_fn, batches, recipe, plan.spec.seed, [curve])
        shape, interface = recipe.network_shape(task.outputs), task.interface(recipe)
        saved = ModelRecord(
            space=plan.spec.built_in_space, arch=plan.spec.arch, shape=shape, interface=interface, seed=plan.spec.seed
        )
        if not (interface.images or interface.table):
            saved = replace(saved, inputs=input_formats(task.shipped_example(reference_tensor(network))))
        pack(network, saved)  # what cannot be saved fails now, and not after hours
        with folder.locked():
            record = _begin(folder, record)
            if record.result:
                network.load_state_dict(unpack(folder.model)[0])
            else:
                _resume(trainer, folder)
                watch(trainer, curve, _steps(trainer, folder))
                record = replace(record, result=_finish(plan, trainer, curve, saved, threads))
            model = make_predictor(network.cpu(), interface)
            assert record.result
            if "export_error" not in record.result or not (record.result["export_error"] or _is_whole(folder.exported)):
                record.result["export_error"] = _export(model, plan)
                folder.write_record(record)
            folder.checkpoint.unlink(missing_ok=True)
    return TrainingResult(folder.path, model, record.result, record.settings)


@contextmanager
def _explained(plan: TrainingJob) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        raise UserError(f"{error}: give a lower `lr`, and a new `out`") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(f"out of memory: give a `batch_size` below {plan.spec.recipe.batch_size}") from error
        if plan.spec.built_in_space or isinstance(error, UserError | OSError):
            raise
        raise UserError(f"the model {plan.spec.arch!r} failed: {type(error).__name__}: {error}") from error


def _begin(folder: TrainingFolder, record: TrainingRecord) -> TrainingRecord:
    """Return the record to go on with. A finished training whose model file is lost or damaged is done again."""
    if stored := folder.work_so_far():
        folder.require_same(record.settings, stored.settings)
        if record.data_sha256 != stored.data_sha256:
            raise UserError(
                "the training was started on other data: repeat `dataset` and `data_dir`, or give a new `out`"
            )
        if record.fingerprint and stored.fingerprint and (change := difference(record.fingerprint, stored.fingerprint)):
            raise UserError(
                f"{record.settings['arch']!r} {change} than when the training started: restore it, or give a new `out`"
            )
        if stored.result and _holds_model(folder, stored.result.get("model_sha256")):
            return stored
    folder.write_record(record)
    return record


def _holds_model(folder: TrainingFolder, sha256: str | None) -> bool:
    try:
        unpack(folder.model)
    except (UserError, FileNotFoundError):
        return False
    return sha256 in (None, hashlib.sha256(folder.model.read_bytes()).hexdigest())


def _is_whole(archive: Path) -> bool:
    try:
        with zipfile.ZipFile(archive) as file:
            return file.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def _resume(trainer: Trainer, folder: TrainingFolder) -> None:
    if folder.checkpoint.exists():
        try:
            trainer.load_state_dict(checkpoints.from_bytes(folder.checkpoint.read_bytes()))
        except Exception as error:  # a damaged archive can raise nearly anything
            raise UserError(
                f"{folder.checkpoint} cannot be read ({type(error).__name__}): delete it to train from the start"
            ) from error


def _steps(trainer: Trainer, folder: TrainingFolder) -> Iterator[None]:
    """Train, with checkpoints between steps alone, so that an interruption at any moment leaves one that is exact."""
    saved, cost = time.monotonic(), 0.0
    for _ in trainer.steps_until(trainer.total_steps):
        now, ends_epoch = time.monotonic(), trainer.step % trainer.steps_per_epoch == 0
        wait = max(_TRAINING_PER_SAVING * cost, 0 if ends_epoch else _SECONDS_BETWEEN_CHECKPOINTS)
        if now - saved >= wait or trainer.step == trainer.total_steps:
            write_whole(folder.checkpoint, checkpoints.to_bytes(trainer.state_dict()))
            saved = time.monotonic()
            cost = saved - now
        yield


def _finish(
    plan: TrainingJob, trainer: Trainer, curve: ValidationCurve, saved: ModelRecord, threads: int
) -> dict[str, Any]:
    """Check the trained network, test it once, and save its weights. Nothing is chosen by the test samples."""
    task, network, like = plan.task, trainer.model, reference_tensor(trainer.model)
    require_trained_function(network, task.example(plan.spec.recipe, like)[0])
    result = judge_model(
        trainer,
        task,
        plan.spec.metric,
        plan.spec.seed,
        plain_baseline=not (task.built_in and task.built_in.is_benchmark),
    )
    if result["quality"]:
        result["notices"] += baselines_that_win(result["quality"], result["baselines"], task.test_name)
    if plan.seen_by_search and task.test:
        result["notices"].append("The search that chose this model saw these samples, so the figure may be too good.")
    content = pack(
        network, replace(saved, sample_outputs=sample_outputs(make_predictor(network.cpu(), saved.interface)))
    )
    write_whole(plan.folder.model, content)
    return result | {
        "seen_by_search": plan.seen_by_search,
        "input": saved.interface.describe_input(),
        "class_names": saved.interface.class_names,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "model_sha256": hashlib.sha256(content).hexdigest(),
        "optimizer": _describe_optimizer(trainer),
        "epoch_losses": epoch_losses(trainer),
        "validation_curve": curve.points,
        "seconds": round(trainer.seconds, 1),
        "hardware": asdict(describe(like.device, threads)),
        "torch": torch.__version__,
    }


def _describe_optimizer(trainer: Trainer) -> dict[str, Any]:
    """Return the optimiser that was used. One of the model or the task takes the place of the recipe's."""
    group = trainer.optimizer.param_groups[0]
    values = {name: float(group[name]) for name in ("momentum", "weight_decay") if isinstance(group.get(name), Real)}
    return {"name": type(trainer.optimizer).__name__, "lr": trainer.recipe.lr, **values}


def _export(model: Predictor, plan: TrainingJob) -> str | None:
    """Write `model.pt2`, or return why that cannot be. A network that cannot be exported still has its weights."""
    try:
        example = plan.task.shipped_example(reference_tensor(model))
        write_whole(plan.folder.exported, export_program(model, example, model.interface.about()))
    except ExportError as error:
        plan.folder.exported.unlink(missing_ok=True)
        return str(error)
    return None
