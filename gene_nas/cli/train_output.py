"""What `gene-nas train` shows."""

import shlex
import statistics
from collections.abc import Iterator
from typing import Any

from gene_nas import TrainingPlan
from gene_nas.cli.display import counted, print_classes, print_evidence, say
from gene_nas.cli.pace import WithoutLongestWaits
from gene_nas.cli.progress import progress_bar
from gene_nas.cli.search_output import print_data
from gene_nas.metrics.quality import QUALITY_METRICS
from gene_nas.report.evidence import SECOND_TRAINING, model_contents, quality_text, scope, threshold_sentence
from gene_nas.report.wording import choices_text
from gene_nas.search.members import MemberProgress
from gene_nas.training.judging import ValidationCurve
from gene_nas.training.trainer import Trainer

_LINES = 10
_SECONDS_BETWEEN_LINES = 60  # of a log, between those
_UNSHOWN_SECONDS = 5  # of a further network's training
_ONE_OFF_WAITS = 2  # the first step and the first validation load libraries
_PURPOSES = {
    "validation": "Training {} without the validation samples, to judge it on them",
    "main": "Training {}",
    "new-groups": "Training {} without some groups, for the figure on new ones",
    "refit": "Training {} again, with the held-out samples too",
}


def print_plan(plan: TrainingPlan, data_dir: str | None) -> None:
    task = plan.task
    say(f"Training {plan.name} of the space {plan.spec.space} on {plan.spec.dataset}")
    if params := plan.space.params(plan.spec.arch):
        say(f"Choices: {choices_text(params)}")
    for warning in plan.warnings:
        say(f"Warning: {warning}")
    print_data(task, plan.spec.dataset, data_dir)
    if task.test:
        say(f"{counted(len(task.test), f'{task.test_name} {task.noun}')}, for the test at the end")
    else:
        say(f"The model will not be tested: {_why_untested(plan)}")
    say(f"The folder is {plan.folder.path}")
    if transfer := plan.space.transfer(plan.spec.arch):
        say("Distilling the strongest backbone, and fitting the head" if transfer.teacher else "Fitting the head")


def _why_untested(plan: TrainingPlan) -> str:
    if plan.search_held_out_none:
        return (
            f"there is no test set, and the search held out no {plan.task.noun}. --holdout 0.2 tests on some that it "
            "saw, which flatters the model"
        )
    return f"there is no test set, and no {plan.task.noun} is held out"


def watch(progress: MemberProgress, steps: Iterator[None]) -> None:
    """Show the winner's main training in full, and any other as a title and a bar."""
    trainer = progress.trainer
    name = f"finalist {progress.place + 1} of {progress.members}" if progress.members > 1 else "the model"
    if progress.members > 1 or progress.curve is None:
        say(_PURPOSES[progress.purpose].format(name))
    if progress.curve:
        _watch_curve(trainer, progress.curve, steps)
    else:
        with progress_bar(trainer.total_steps, trainer.step, _SECONDS_BETWEEN_LINES) as bar:
            for _ in steps:
                if trainer.seconds > _UNSHOWN_SECONDS:
                    bar.update(trainer.step, lambda left: f"Step {trainer.step:,} of {trainer.total_steps:,}{left}")
    if progress.purpose == "main" and progress.place + 1 == progress.members:
        say("Testing the model and its baselines" if progress.is_tested else "Saving the model")


def _watch_curve(trainer: Trainer, curve: ValidationCurve, steps: Iterator[None]) -> None:
    """Print about ten lines, at points of the validation curve or else at ends of epochs. In between, show a bar."""
    if not trainer.total_steps:
        say("The head is fitted")
        return
    recipe, per_epoch = trainer.recipe, trainer.steps_per_epoch
    epochs = trainer.total_steps // per_epoch

    def line(left: str) -> str:
        epoch, step = divmod(trainer.step - 1, per_epoch)
        text = f"Epoch {epoch + 1}/{epochs}" + ("" if step + 1 == per_epoch else f", step {step + 1}/{per_epoch}")
        text += f": training loss {statistics.fmean(trainer.losses[epoch * per_epoch :]):#.3g}"
        if point := latest_point():
            text += f", {curve.split} loss {'not finite' if point['loss'] is None else format(point['loss'], '#.3g')}"
            if point["metric"] is not None:
                text += f", {QUALITY_METRICS[curve.metric].label} {quality_text(curve.metric, point['metric'])}"
        return text + left

    def latest_point() -> dict[str, Any] | None:
        return curve.points[-1] if curve.points and curve.points[-1]["epoch"] * per_epoch == trainer.step else None

    pace = WithoutLongestWaits(_ONE_OFF_WAITS)
    with progress_bar(trainer.total_steps, trainer.step, _SECONDS_BETWEEN_LINES, pace=pace) as bar:
        bar.say(f"{counted(epochs, 'epoch')} in batches of {recipe.batch_size:,}, peak learning rate {recipe.lr:.3g}")
        if curve.has_samples:
            bar.say(f"The {curve.split} figures below are only shown. The weights of the last epoch are kept.")
        if trainer.step:
            bar.say(f"Resuming after step {trainer.step:,} of {trainer.total_steps:,}")
        printed = 0  # tenths of the training
        for _ in steps:
            is_point = bool(latest_point()) if curve.points else trainer.step % per_epoch == 0
            reached = _LINES * trainer.step // trainer.total_steps if is_point else printed
            bar.update(trainer.step, line, keep=reached > printed)
            printed = reached


def print_result(result: dict[str, Any], plan: TrainingPlan) -> None:
    names, split = result["class_names"], result["tested_on"]
    for notice in result.get("notices", ()):
        say(notice)
    if result.get("quality"):
        print_evidence(result["quality"], result["baselines"], split, plan.task.noun)
        if second := result.get("new_groups"):
            print()
            print_evidence(second["quality"], second["baselines"], split, plan.task.noun)
            say(SECOND_TRAINING)
        print_classes(result["quality"], names, plan.task.noun, plan.spec.recipe.class_weights)
    elif split:
        say(f"{split.capitalize()} loss: {result['test_loss']:.4g}. {scope(result)}")
    else:
        say(f"No accuracy or other figure: {_why_untested(plan)}")
    if sentence := threshold_sentence(result, plan.task.noun):
        say(sentence)
    for sentence in model_contents(result, plan.task.noun):
        say(sentence)
    _print_model(result, plan)


def _print_model(result: dict[str, Any], plan: TrainingPlan) -> None:
    """Print what was saved, and the commands that use it."""
    folder, names, interface = plan.folder, result["class_names"], plan.task.interface(plan.spec.recipe)
    own_space = plan.own_code
    loading = f"gene_nas.load_model({str(folder.path)!r}{f', {own_space!r}' if own_space else ''})"
    if result["export_error"]:
        print(f"\nThe model is saved. To load it in Python:\n  {loading}")
        say(f"Not exported, since torch.export cannot follow this model: {result['export_error']}")
    else:
        print(f"\nThe model is saved. To load it in Python, with this package or with torch alone:\n  {loading}")
        print(f"  torch.export.load({str(folder.exported)!r}).module()")
    raw = "data_frame" if interface.table else "texts" if interface.text else None
    say(f"Input: {result['input']}" + (f", as model.encode({raw}) gives it" if raw else ""))
    order = f", in the order {', '.join(names[:10])}{', ...' if len(names) > 10 else ''}" if names else ""
    say(f"Output: {interface.describe_output()}{order}")
    if result.get("threshold") or interface.decision.class_weights:
        say("The greatest logit need not be the prediction: model.classify(logits) picks as predict does.")
    path, space = shlex.quote(str(folder.path)), f" --space {shlex.quote(own_space)}" if own_space else ""
    new = "NEW.csv" if raw else "IMAGES" if interface.images else "NEW.npy"
    meaning = "an image file or a folder of them" if interface.images else f"your file of new {plan.task.noun}s"
    print(f"\nBelow, {new} stands for {meaning}.")
    print(f"Next: gene-nas predict {path} {new}{space}")
    if not result["export_error"]:
        print(f"  or: gene-nas export {path} --out model.onnx{space}")
