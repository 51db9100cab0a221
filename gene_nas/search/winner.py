"""The full training of a winner, from its checkpoint to its files."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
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
from gene_nas.models.average import Average, averaged_network
from gene_nas.models.conversion import Examples, ExportError
from gene_nas.models.predictor import Predictor, make_predictor, sample_outputs, shipped_interface
from gene_nas.models.program import export_program
from gene_nas.search.ensemble import choose_ensemble
from gene_nas.search.held_out import Validation
from gene_nas.search.members import MemberTrainer, Watcher
from gene_nas.search.result import baselines_that_win
from gene_nas.search.training_job import TrainingJob
from gene_nas.search.training_resume import new_record, record_to_continue
from gene_nas.storage.files import write_whole
from gene_nas.storage.model_file import Member, ModelRecord, input_formats, pack, unpack
from gene_nas.storage.training_folder import Ensemble, TrainingRecord
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import reference_tensor
from gene_nas.training.importances import column_importances
from gene_nas.training.judging import epoch_losses, judge_model
from gene_nas.training.threshold import best_threshold, needs_threshold
from gene_nas.training.trainer import Trainer
from gene_nas.training.transfer import assess_frozen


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


def run_training(job: TrainingJob, watch: Watcher) -> TrainingResult:
    """Do what the job's folder does not yet hold. `watch(progress, steps)` runs the steps of each network."""
    folder = job.folder
    device = job.device
    threads = job.resources.threads
    with reproducible(device, threads), seeded(job.spec.seed, device), torch.enable_grad(), _explained(job):
        record = new_record(job)
        _require_savable(job)
        with folder.locked():
            record = record_to_continue(folder, record)
            if not record.result:
                record = _train(job, record, MemberTrainer(watch))
            ensemble = record.ensemble or Ensemble(members=[job.winner])
            final = job.final(ensemble.keeps_inputs)
            model = _saved_model(final, ensemble.members)
            assert record.result
            if "export_error" not in record.result or not _is_whole(folder.exported):
                record.result["export_error"] = _export(model, final)
                folder.write_record(record)
            folder.drop_checkpoints()
    return TrainingResult(folder.path, model, record.result, record.settings)


def _train(job: TrainingJob, record: TrainingRecord, trainer: MemberTrainer) -> TrainingRecord:
    """Choose the members, train and test their average, refit it on all samples, and save it."""
    validation = Validation(job, trainer)
    ensemble = record.ensemble or choose_ensemble(job, validation)
    if record.ensemble is None and job.spec.ensemble > 1:  # a resume might time the members otherwise
        job.folder.write_record(replace(record, ensemble=ensemble))
    members = ensemble.members
    if needs_threshold(job.spec.metric, job.task):
        threshold = best_threshold(job.spec.metric, validation.evaluation(members))
        job = replace(job, task=job.task.with_threshold(threshold))
    final = job.final(ensemble.keeps_inputs)
    is_refitted = bool(job.spec.refit and job.spec.holdout and job.task.test)
    tested = job if is_refitted else final

    model = trainer.model(tested, members, "main")
    result = _test(tested, model)
    if job.new_groups_task:
        on_new_groups = trainer.model(job.on(job.new_groups_task), members, "new-groups")
        second = judge_model(on_new_groups, job.spec.metric, plain_baseline=True)
        result["new_groups"] = {"quality": second["quality"], "baselines": second["baselines"]}
    if is_refitted:
        model = trainer.model(final, members, "refit")

    result["refit_samples"] = len(final.task.train) if is_refitted else None
    result |= _describe_ensemble(job, ensemble) | _describe_training(trainer, job)
    _save(final, members, model.model, result)
    return replace(record, ensemble=ensemble, result=result)


@contextmanager
def _explained(job: TrainingJob) -> Iterator[None]:
    try:
        yield
    except DivergedError as error:
        raise UserError(f"{error}: give a lower `lr`, and a new `out`") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise UserError(f"out of memory: give a `batch_size` below {job.spec.recipe.batch_size}") from error
        if job.spec.built_in_space or isinstance(error, UserError | OSError):
            raise
        raise UserError(f"the model {job.spec.arch!r} failed: {type(error).__name__}: {error}") from error


def _is_whole(archive: Path) -> bool:
    try:
        with zipfile.ZipFile(archive) as file:
            return file.testzip() is None
    except (OSError, zipfile.BadZipFile):
        return False


def _untrained(job: TrainingJob, members: Sequence[Member]) -> nn.Module:
    recipe = job.spec.recipe
    networks = [job.candidate(member).initial(recipe)[0] for member in members]
    return averaged_network(networks, [member.weight for member in members], job.task.interface(recipe))


def _require_savable(job: TrainingJob) -> None:
    """What cannot be saved fails now, and not after hours."""
    network = _untrained(job, [job.winner])
    pack(network, _model_record(job, [job.winner], network))


def _saved_model(job: TrainingJob, members: Sequence[Member]) -> Predictor:
    weights, saved = unpack(job.folder.model)
    network = _untrained(job, members).cpu()
    network.load_state_dict(weights)
    return make_predictor(network, saved.interface)


def _model_record(job: TrainingJob, members: Sequence[Member], network: nn.Module) -> ModelRecord:
    """Describe the network as it now stands, for its file."""
    task = job.task
    spec = job.spec
    interface = shipped_interface(network, task, spec.recipe)
    shape = spec.recipe.network_shape(task.outputs)
    saved = ModelRecord(space=spec.built_in_space, arch=spec.arch, shape=shape, interface=interface, seed=spec.seed)
    saved = replace(saved, blueprint=job.space.blueprint(spec.arch))
    if len(members) > 1:
        saved = replace(saved, members=[replace(each, blueprint=job.space.blueprint(each.arch)) for each in members])
    if interface.images or interface.table:
        return saved
    return replace(saved, inputs=input_formats(task.shipped_example(reference_tensor(network))))


def _test(job: TrainingJob, model: Candidate) -> dict[str, Any]:
    """Test the trained model once. Nothing is chosen by the test samples."""
    task = job.task
    metric = job.spec.metric
    is_benchmark = task.built_in and task.built_in.is_benchmark
    result = judge_model(model, metric, plain_baseline=not (is_benchmark or job.baseline))
    if result["quality"] and job.baseline:
        name, arch = job.baseline
        frozen = replace(job.candidate(job.winner), arch=arch)
        is_itself = arch == job.spec.arch and not isinstance(model.model, Average)
        result["baselines"][name] = result["quality"] if is_itself else assess_frozen(frozen, task.test, metric)
    if result["quality"]:
        result["notices"] += baselines_that_win(result["quality"], result["baselines"], task.test_name)
    if job.seen_by_search and task.test:
        result["notices"].append("The search that chose this model saw these samples, so the figure may be too good.")
    return result | {
        "seen_by_search": job.seen_by_search,
        "threshold": task.threshold,
        "importances": column_importances(model.model, task, model.recipe, metric),
    }


def _save(job: TrainingJob, members: Sequence[Member], network: nn.Module, result: dict[str, Any]) -> None:
    """Write the model's file, and add to the result what it holds."""
    saved = _model_record(job, members, network)
    outputs = sample_outputs(make_predictor(network.cpu(), saved.interface), saved.inputs)
    content = pack(network, replace(saved, sample_outputs=outputs))
    write_whole(job.folder.model, content)
    if saved.interface.mixes_batch:
        result["notices"].append(
            f"It is tested and run one sample at a time, since {batch_mixing.EXPLANATION}. "
            "Its exported files take a batch of one."
        )
    result |= {
        "input": saved.interface.describe_input(),
        "class_names": saved.interface.class_names,
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
        "model_sha256": hashlib.sha256(content).hexdigest(),
    }


def _describe_ensemble(job: TrainingJob, ensemble: Ensemble) -> dict[str, Any]:
    total = sum(member.weight for member in ensemble.members)
    indices = {trial.arch: trial.index for trial in job.finalists.trials}
    members = [
        {"index": indices.get(member.arch), "arch": member.arch, "weight": member.weight / total}
        for member in ensemble.members
        if not member.is_forest
    ]
    trees = None
    if (last := ensemble.members[-1]).is_forest:
        trees = job.candidate(last).params | {"weight": last.weight / total}
    return {"members": members, "trees": trees, "why_no_more_members": ensemble.why_no_more}


def _describe_training(trainer: MemberTrainer, job: TrainingJob) -> dict[str, Any]:
    winner = trainer.winner
    assert winner.curve
    return {
        "optimizer": _describe_optimizer(winner.trainer),
        "epoch_losses": epoch_losses(winner.trainer),
        "validation_curve": winner.curve.points,
        "seconds": round(trainer.seconds, 1),
        "hardware": asdict(describe(job.device, job.resources.threads)),
        "torch": torch.__version__,
    }


def _describe_optimizer(trainer: Trainer) -> dict[str, Any]:
    """Return the optimiser that was used. One of the model or the task takes the place of the recipe's."""
    group = trainer.optimizer.param_groups[0]
    values = {name: float(group[name]) for name in ("momentum", "weight_decay") if isinstance(group.get(name), Real)}
    return {"name": type(trainer.optimizer).__name__, "lr": trainer.recipe.lr, **values}


def _export(model: Predictor, job: TrainingJob) -> str | None:
    """Write `model.pt2`, or return why that cannot be. A network that cannot be exported still has its weights."""
    try:
        examples = Examples.of(job.task.shipped_example(reference_tensor(model)), model.interface)
        write_whole(job.folder.exported, export_program(model, examples, model.interface.about()))
    except ExportError as error:
        job.folder.exported.unlink(missing_ok=True)
        return str(error)
    return None
