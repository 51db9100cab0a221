"""The full training of a winner, from its checkpoint to its files."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gene_nas.devices import describe, is_out_of_memory, reproducible
from gene_nas.errors import DivergedError, UserError
from gene_nas.metrics import batch_mixing
from gene_nas.metrics.metric import Candidate
from gene_nas.models.conversion import Examples, ExportError
from gene_nas.models.predictor import Predictor, make_predictor, sample_outputs, shipped_interface
from gene_nas.models.program import export_program
from gene_nas.search.result import baselines_that_win
from gene_nas.search.training_resume import checkpointed_steps, load_checkpoint, meaning_digests, record_to_continue
from gene_nas.spec import Resources, TrainingSpec
from gene_nas.spec.training import RECIPE_FIELDS
from gene_nas.storage.files import write_whole
from gene_nas.storage.model_file import ModelRecord, input_formats, pack, unpack
from gene_nas.storage.training_folder import TrainingFolder, TrainingRecord
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import Task, reference_tensor
from gene_nas.training.fidelity import require_trained_function
from gene_nas.training.fingerprint import take_fingerprint
from gene_nas.training.judging import (
    MOST_CURVE_SAMPLES,
    ValidationCurve,
    epoch_losses,
    full_length,
    judge_model,
    judge_second_training,
)
from gene_nas.training.trainer import Trainer
from gene_nas.training.transfer import assess_frozen, fit_to_task
from search_spaces import Space

Watcher = Callable[[Trainer, ValidationCurve, Iterator[None]], None]

_TUNING_CURVE_SAMPLES = 200  # a backbone is slow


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


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """All that a full training needs: its spec, with the space and the task that the spec names."""

    spec: TrainingSpec
    resources: Resources
    space: Space
    task: Task
    new_groups_task: Task | None  # on which a second training gives the figure for new groups
    folder: TrainingFolder
    device: torch.device
    seen_by_search: bool  # whether the search that chose the model had the test samples
    baseline: tuple[str, str] | None = None  # a name and a frozen candidate, in place of the task's plain model

    def settings(self) -> dict[str, Any]:
        """Return what determines the weights. The user's own data and space may move: they are known by content."""
        spec = self.spec
        backbones = {"backbones": list(spec.backbones)} if spec.backbones else {}
        return backbones | {
            "space": spec.built_in_space,
            "arch": spec.arch,
            "dataset": None if spec.has_own_data else spec.dataset,
            "target": self.task.interface(spec.recipe).target,
            "columns": spec.columns,
            "plain_columns": spec.plain_columns,
            "holdout": spec.holdout,
            "group": spec.group,
            "time": spec.time,
            "time_as_input": spec.time_as_input,
            "new_groups": spec.new_groups,
            "join_copies": spec.join_copies,
            "seed": spec.seed,
            **{name: getattr(spec.recipe, name) for name in RECIPE_FIELDS},
        }


def run_training(plan: TrainingJob, watch: Watcher) -> TrainingResult:
    """Do what the plan's folder does not yet hold. `watch(trainer, curve, steps)` runs the steps."""
    task, recipe, folder = plan.task, plan.spec.recipe, plan.folder
    device, threads = plan.device, plan.resources.threads
    candidate = _candidate(plan, task)
    with reproducible(device, threads), seeded(plan.spec.seed, device), torch.enable_grad(), _explained(plan):
        record = TrainingRecord(
            settings=plan.settings(),
            data_sha256=[each.fingerprint() for each in (task.train, task.test) if each],
            meaning_sha256=meaning_digests(task.interface(recipe)),
            inputs=plan.spec.inputs,
            fingerprint=None if plan.spec.built_in_space and task.loss_fn is None else take_fingerprint(candidate),
        )
        network, optimizer = candidate.initial(recipe)
        batches = task.batches(recipe, plan.spec.seed, reference_tensor(network))
        curve = ValidationCurve(
            task, plan.spec.metric, _TUNING_CURVE_SAMPLES if plan.space.fine_tunes else MOST_CURVE_SAMPLES
        )
        length = full_length(candidate)
        trainer = Trainer(network, optimizer, candidate.loss_fn, batches, recipe, plan.spec.seed, [curve], length)
        pack(network, _model_record(plan, network))  # what cannot be saved fails now, and not after hours
        with folder.locked():
            record = record_to_continue(folder, record)
            if not record.result:
                load_checkpoint(trainer, folder)
                if not trainer.step:
                    fit_to_task(candidate, network)
                watch(trainer, curve, checkpointed_steps(trainer, folder))
                record = replace(record, result=_finish(plan, trainer, curve, threads))
            weights, saved = unpack(folder.model)
            network.cpu().load_state_dict(weights)
            model = make_predictor(network, saved.interface)
            assert record.result
            if "export_error" not in record.result or not _is_whole(folder.exported):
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


def _is_whole(archive: Path) -> bool:
    try:
        with zipfile.ZipFile(archive) as file:
            return file.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def _candidate(plan: TrainingJob, task: Task) -> Candidate:
    spec = plan.spec
    return Candidate(plan.space, spec.arch, task, spec.recipe, spec.recipe, spec.seed, plan.device)


def _model_record(plan: TrainingJob, network: nn.Module) -> ModelRecord:
    """Describe the network as it now stands, for its file."""
    task = plan.task
    spec = plan.spec
    interface = shipped_interface(network, task, spec.recipe)
    shape = spec.recipe.network_shape(task.outputs)
    saved = ModelRecord(space=spec.built_in_space, arch=spec.arch, shape=shape, interface=interface, seed=spec.seed)
    saved = replace(saved, blueprint=plan.space.blueprint(spec.arch))
    if interface.images or interface.table:
        return saved
    return replace(saved, inputs=input_formats(task.shipped_example(reference_tensor(network))))


def _finish(plan: TrainingJob, trainer: Trainer, curve: ValidationCurve, threads: int) -> dict[str, Any]:
    """Check the trained network, test it once, and save its weights. Nothing is chosen by the test samples."""
    task = plan.task
    network = trainer.model
    like = reference_tensor(network)
    require_trained_function(network, task.example(plan.spec.recipe, like)[0])
    saved = _model_record(plan, network)
    is_benchmark = task.built_in and task.built_in.is_benchmark
    result = judge_model(
        trainer, task, plan.spec.metric, plan.spec.seed, plain_baseline=not (is_benchmark or plan.baseline)
    )
    if result["quality"] and plan.baseline:
        name, arch = plan.baseline
        frozen = replace(_candidate(plan, task), arch=arch)
        is_itself = arch == plan.spec.arch
        result["baselines"][name] = (
            result["quality"] if is_itself else assess_frozen(frozen, task.test, plan.spec.metric)
        )
    if result["quality"]:
        result["notices"] += baselines_that_win(result["quality"], result["baselines"], task.test_name)
    if plan.new_groups_task:
        result["new_groups"] = judge_second_training(_candidate(plan, plan.new_groups_task), plan.spec.metric)
    if plan.seen_by_search and task.test:
        result["notices"].append("The search that chose this model saw these samples, so the figure may be too good.")
    if saved.interface.mixes_batch:
        result["notices"].append(
            f"It is tested and run one sample at a time, since {batch_mixing.EXPLANATION}. "
            "Its exported files take a batch of one."
        )
    outputs = sample_outputs(make_predictor(network.cpu(), saved.interface), saved.inputs)
    content = pack(network, replace(saved, sample_outputs=outputs))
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
        examples = Examples.of(plan.task.shipped_example(reference_tensor(model)), model.interface)
        write_whole(plan.folder.exported, export_program(model, examples, model.interface.about()))
    except ExportError as error:
        plan.folder.exported.unlink(missing_ok=True)
        return str(error)
    return None
