"""The experiment of the paper's kernel machine and generalisation bound, in one call."""

import io
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from gene_nas import __version__
from gene_nas.devices import describe, reproducible, require_float64, resolve_device
from gene_nas.errors import UserError, require_choice, require_range, require_seed
from gene_nas.executors.placement import Placement
from gene_nas.planning.spaces import PathLike
from gene_nas.spec.presets import dataset_name
from gene_nas.storage.bound_folder import BOUND_FIGURE, MACHINE_FIGURE, NOISE_FIGURE, BoundFolder
from gene_nas.theory.experiment.run import run_experiment
from gene_nas.theory.experiment.setup import CLASSES, PRESETS, load_two_classes, preset_experiment


def run_bound_experiment(
    dataset: str = "digits",
    *,
    data_dir: PathLike | None = None,
    preset: str = "smoke",
    seed: int = 0,
    out: PathLike | None = None,
    label_noise: float | Iterable[float] = 0.0,
    train_size: int | None = None,
    sets: int | None = None,
    time: float | None = None,
    width: int | None = None,
    batch_size: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    on_progress: Callable[[str, float], object] | None = None,
) -> dict[str, Any]:
    """Train a small network on two classes, and compare it with its kernel machine and its generalisation bound.

    The arguments are the flags of `gene-nas bound`, which docs/explanation/theory.md describes. Only the levels of
    label noise that `out` does not yet hold are computed, so the same call resumes, and another level extends the
    folder.

    Args:
        dataset: `digits`, `mnist` or `cifar10`.
        preset: `smoke` or `paper`. It sets whichever of `train_size`, `sets`, `time` and `width` are not given.
        label_noise: The share of the labels to flip, or several shares for a sweep.
        batch_size: Follow stochastic gradient flow with batches this large.
        on_progress: A function that is given the title of the current piece of work, and the share that is done.

    Returns:
        The content of `bound.json`, and the folder under `out`. The top level has the first of `label_noise`.

    Raises:
        ValueError: If an argument is mistaken, or `out` holds another experiment. The message names the cause.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as out:
    ...     result = run_bound_experiment(train_size=6, sets=2, time=5, width=4, out=out)
    >>> result["equivalence_error"] < 1e-4
    True
    """
    require_choice("dataset", dataset := dataset_name(dataset), tuple(CLASSES))
    require_choice("preset", preset, PRESETS)
    require_seed("seed", seed)
    Placement(device=device, threads=1 if threads is None else threads)  # which checks them
    wanted = _noise_levels(label_noise)
    sizes = {"train_size": train_size, "sets": sets, "time": time, "width": width, "batch_size": batch_size}
    experiment = preset_experiment(preset, dataset, seed, **sizes)
    settings = {"preset": preset, **asdict(experiment)}
    folder = BoundFolder(Path(out).expanduser() if out else _default_folder(dataset, preset, seed, wanted))
    place, threads = resolve_device(device), threads or torch.get_num_threads()
    require_float64(place, "the bound")
    data = load_two_classes(dataset, Path(data_dir).expanduser() if data_dir else None)
    origin = {"version": __version__, "hardware": asdict(describe(place, threads))}

    def stage(level: float, title: str) -> Callable[[float], Any]:
        return partial(on_progress or (lambda *_: None), f"Label noise {level:g}: {title}" if any(wanted) else title)

    with folder.locked(), reproducible(place, threads):
        levels = folder.levels(settings, digest := data.fingerprint())
        stored_digest = folder.read_record().data_sha256 if levels else digest
        for level in wanted:
            if level not in levels:
                if stored_digest is None:
                    raise UserError(f"{folder.path} does not say which images it used: give a new `out` for this level")
                start, result = monotonic(), run_experiment(data, experiment, level, place, partial(stage, level))
                levels[level] = origin | result | {"seconds": monotonic() - start}
            elif level != wanted[-1]:
                continue
            ordered = [levels[each] for each in dict.fromkeys([*wanted, *levels]) if each in levels]
            folder.write(report := folder.report(settings, stored_digest, ordered), _pictures(report))
    return {"out": str(folder.path), **report}


def _noise_levels(label_noise: float | Iterable[float]) -> list[float]:
    levels = [float(level) for level in (label_noise if isinstance(label_noise, Iterable) else [label_noise])]
    if not levels:
        raise UserError("`label_noise` is empty: give at least one share")
    for level in levels:
        require_range("label_noise", level, 0, 1)
    return list(dict.fromkeys(levels))


def _default_folder(dataset: str, preset: str, seed: int, levels: list[float]) -> Path:
    noise = "-noise" + "-".join(f"{level:g}" for level in levels) if any(levels) else ""
    return Path("runs", f"bound-{dataset}-{preset}-seed{seed}{noise}")


def _pictures(report: dict[str, Any]) -> dict[str, bytes]:
    """Draw the report's figures, and return them as PNG files by name."""
    from gene_nas.theory.experiment.figures import bound_figure, machine_figure, noise_figure  # loads matplotlib

    settings = report["settings"]
    title = f"{settings['dataset']}, n = {settings['train_size']:,}, {settings['sets']} training sets"
    if settings["batch_size"]:
        title += f", batches of {settings['batch_size']}"
    first = f"{title}, label noise {report['label_noise']:g}" if report["label_noise"] else title
    figures = {MACHINE_FIGURE: machine_figure(report, first), BOUND_FIGURE: bound_figure(report, first)}
    if report["sweep"]:
        figures[NOISE_FIGURE] = noise_figure(sorted(report["sweep"], key=lambda level: level["label_noise"]), title)
    pictures = {}
    for name, figure in figures.items():
        figure.savefig(file := io.BytesIO(), format="png")
        pictures[name] = file.getvalue()
    return pictures
