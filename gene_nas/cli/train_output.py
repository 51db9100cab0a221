"""What `gene-nas train` shows."""

import math
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from gene_nas.api.training_folder import TrainingFolder
from gene_nas.api.winner import Choice, Winner
from gene_nas.training.course import Course

_SECONDS_BETWEEN_LINES = 60  # of a log, within an epoch


def print_choice(choice: Choice) -> None:
    print(f"Training {choice.cell} of {choice.space} on {choice.dataset}")
    if not choice.is_final:
        print("Warning: the search is unfinished, and this is only its best so far.")


def print_plan(winner: Winner, folder: TrainingFolder) -> None:
    recipe, split = winner.recipe, winner.split
    epochs = f"{recipe.epochs:,} epoch{'s' * (recipe.epochs != 1)}"
    if split.test:
        print(f"{len(split.test):,} {split.test_name} images, for the accuracy at the end")
    if not winner.problem.space.is_connected(winner.arch):
        print("Warning: this cell is disconnected. Its output does not depend on its input, so it cannot learn.")
    print(f"{epochs} in batches of {recipe.batch_size:,}, from a learning rate of {recipe.lr:g}")
    print(f"The folder is {folder.path}")


def watch(course: Course, advances: Iterator[None]) -> None:
    """A line for each epoch. Within one, a bar on a terminal, else a line now and then."""
    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
    first, start, shown = course.step, time.monotonic(), -math.inf
    epochs = course.total_steps // course.steps_per_epoch
    if first:
        console.print(f"Resuming after step {first:,} of {course.total_steps:,}")
    with Progress(
        BarColumn(20),
        TextColumn("{task.description}"),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=course.total_steps, completed=first)
        for _ in advances:
            now, (epoch, step) = time.monotonic(), divmod(course.step - 1, course.steps_per_epoch)
            left = timedelta(seconds=round((now - start) / (course.step - first) * (course.total_steps - course.step)))
            within = "" if course.is_between_epochs else f", step {step + 1}/{course.steps_per_epoch}"
            line = f"Epoch {epoch + 1}/{epochs}{within}: training loss {course.loss:.4f}, {left} left"
            bar.update(task, completed=course.step, description=line)
            if course.is_between_epochs or (not console.is_terminal and now - shown >= _SECONDS_BETWEEN_LINES):
                console.print(line)
                shown = now
    console.print("Testing and saving the model")


def print_result(result: dict[str, Any], winner: Winner, folder: TrainingFolder) -> None:
    if result["tested_on"]:
        counts = f"{result['correct']:,} of {result['test_images']:,} images"
        print(f"{result['tested_on'].capitalize()} accuracy: {result['accuracy']:.2f}% ({counts})")
    else:
        print("No accuracy: there is no test set, and no image was held out")
    space = "" if winner.built_in_space else ", YOUR_SPACE"
    print(f"Weights: gene_nas.load_model({str(folder.model)!r}{space})")
    if result["export_error"]:
        print(f"Not exported, since torch.export cannot follow this model: {result['export_error']}")
    elif folder.exported.exists():
        print(f"With torch alone: torch.export.load({str(folder.exported)!r}).module()")
    print(f"Input: {result['input']}. The model normalises it")
    names = result["class_names"]
    print(f"Output: a logit for each class, in the order {', '.join(names[:10])}{', ...' * (len(names) > 10)}")
