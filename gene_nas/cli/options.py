"""The flags that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from typer import Option

from gene_nas.scores import QUALITIES, SCORES
from gene_nas.spec import DECAYS, INITS, PRECISIONS, SCHEDULES, Recipe, presets
from gene_nas.spec.presets import DATASETS, PRESETS
from search_spaces import BUILT_IN

INTERRUPTED = 130  # the exit status


def lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def dataset_name(value: str | None) -> str | None:
    return value and presets.dataset_name(value)


def score_name(value: str | None) -> str | None:
    """Return the one spelling of a built-in name: `Train_Loss` is `train-loss`. A `file.py:name` stays as it is."""
    if value is None or ":" in value or value.endswith(".py"):
        return value
    return value.lower().replace("_", "-")


def expanded(path: Path | None) -> Path | None:
    return path and path.expanduser()


Space = Annotated[
    str | None,
    Option(
        "--space",
        metavar="|".join([*BUILT_IN, "FILE.py:NAME"]),
        help="What to search. Your own is a function of a trial, or a mapping from names to factories. "
        "[default: mlp for a table, nb201 for CIFAR, convnet for other images]",
    ),
]
Dataset = Annotated[
    str | None,
    Option(
        metavar="|".join([*DATASETS, "PATH", "FILE.py:NAME"]),
        help="The data: a folder with a folder for each class, a table, an .npz, or a Task. [default: digits]",
    ),
]
DataDir = Annotated[
    Path | None,
    Option(
        metavar="DIR", callback=expanded, help="Where CIFAR's Python or binary files are. Else they are downloaded."
    ),
]
Preset = Annotated[
    str | None, Option(metavar="|".join(PRESETS), callback=lower, help="The recipe and the stages. [default: fast]")
]
Target = Annotated[str | None, Option(metavar="COLUMN", help="The column of a table that is to be predicted.")]
QualityMetric = Annotated[
    str | None,
    Option(
        "--metric",
        metavar="|".join(QUALITIES),
        callback=score_name,
        help="What to judge by. [default: accuracy, or rmse]",
    ),
]
Device = Annotated[str, Option(metavar="auto|cpu|cuda|cuda:N|mps", callback=lower, help="auto takes CUDA GPUs if any.")]
Threads = Annotated[int, Option(help="CPU threads of a worker. Another count rounds differently.")]
Workers = Annotated[int | None, Option(help="1 runs in this process, without Ray. [default: all GPUs, else all cores]")]
WorkersPerGpu = Annotated[int | None, Option(help="How many workers share a GPU. [default: as many as fit]")]
RayAddress = Annotated[str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster.")]
Score = Annotated[
    str | None,
    Option(
        metavar="NAME",
        callback=score_name,
        help=f"What selects: {', '.join(SCORES)}, or FILE.py:NAME. "
        f"[default: on your own problem --metric, or else {presets.OWN_SCORE}; on a benchmark the preset's]",
    ),
]
Screen = Annotated[
    str | None,
    Option(
        metavar="NAME",
        callback=score_name,
        help="A training-free score or a FILE.py:NAME that picks the finalists, or none. [default: the preset's]",
    ),
]
Finalists = Annotated[int | None, Option(help="How many candidates pass the screen. [default: the preset's]")]
Halvings = Annotated[
    int | None, Option(help="How often the worse half stops training. [default: the preset's, or by the samples]")
]
Truth = Annotated[
    Path | None,
    Option(metavar="PATH", callback=expanded, help="A NATS-Bench folder or a CSV. [default: fetch the public table]"),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]

_RECIPE_HELP = {
    "resolution": "the side of the images, in pixels",
    "channels": "the width of the first stage",
    "cells_per_stage": "the depth",
    "init": "the initialisation",
    "epochs": "the length in epochs",
    "steps": "the length in optimiser steps",
    "batch_size": "samples per step",
    "augment": "flip and crop the training images",
    "flip": "whether --augment may mirror an image",
    "lr": "the peak learning rate",
    "warmup_steps": "steps of linear warm-up",
    "decay": "the learning rate after the warm-up",
    "momentum": "Nesterov momentum",
    "weight_decay": "weight decay, on all parameters",
    "precision": "of training; auto is bfloat16 where that is native",
    "class_weights": "weigh the classes in the loss, so that each counts alike",
    "probe_size": "samples in the probe",
    "probe_gradients": "how many of them give gradients",
    "probe_schedule": "at which steps they do",
    "probe_growth": "the factor between geometric probes",
    "probe_tolerance": "the relative error that adaptive probes aim at",
}
_RECIPE_CHOICES = {"init": INITS, "decay": DECAYS, "precision": PRECISIONS, "probe_schedule": SCHEDULES}


def with_recipe_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command's `**overrides` a flag for each field of the recipe. One that is not given arrives as None."""
    flags = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None,
                Option(
                    metavar="|".join(_RECIPE_CHOICES.get(name, ())) or None,
                    callback=lower,
                    help=f"Recipe: {_RECIPE_HELP[name]}.",
                ),
            ],
        )
        for name, kind in get_type_hints(Recipe).items()
        if name in _RECIPE_HELP
    ]
    *own, _ = inspect.signature(command).parameters.values()
    command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
    return command
