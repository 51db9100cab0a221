"""The experiment at each level of label noise, with the folder that keeps the results."""

import os
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import torch

from gene_nas import __version__
from gene_nas.bound_experiment.run import run_experiment
from gene_nas.bound_experiment.setup import PROBLEMS, Experiment
from gene_nas.devices import describe, reproducible, require_float64, resolve_device
from gene_nas.errors import UserError, require_range
from gene_nas.spec import Resources
from gene_nas.storage.bound_folder import BoundFolder

OnProgress = Callable[[str, float], object]


def noise_levels(label_noise: float | Iterable[float]) -> list[float]:
    """Return the shares of labels to flip, each once."""
    if not isinstance(label_noise, Iterable):
        label_noise = [label_noise]
    levels = list(dict.fromkeys(map(float, label_noise)))
    if not levels:
        raise UserError("`label_noise` is empty: give at least one share")
    for level in levels:
        require_range("label_noise", level, 0, 1)
    return levels


def run_sweep(
    experiment: Experiment,
    preset: str,
    levels: list[float],
    data_dir: str | os.PathLike[str] | None,
    out: str | os.PathLike[str] | None,
    device_name: str,
    threads: int | None,
    on_progress: OnProgress | None,
) -> dict[str, Any]:
    """Compute the levels that `out` lacks, save after each, and return the folder's report."""
    if threads is None:
        threads = torch.get_num_threads()
    Resources(threads=threads)  # which checks the number
    device = resolve_device(device_name)
    require_float64(device, "the bound")
    data = PROBLEMS[experiment.dataset].load(Path(data_dir).expanduser() if data_dir else None)
    digest = data.fingerprint()
    settings = {"preset": preset, **asdict(experiment)}
    origin = {"version": __version__, "hardware": asdict(describe(device, threads))}
    folder = BoundFolder(Path(out or _default_folder(experiment, preset, levels)).expanduser())

    def save() -> dict[str, Any]:
        from gene_nas.bound_experiment.figures import draw_pictures  # loads matplotlib

        order = dict.fromkeys([*levels, *results])
        report = folder.report(settings, digest, [results[level] for level in order if level in results])
        folder.write(report, draw_pictures(report))
        return report

    with folder.locked(), reproducible(device, threads):
        results = folder.levels(settings, digest, levels)
        missing = [level for level in levels if level not in results]
        for level in missing:
            prefix = f"Label noise {level:g}: " if any(levels) else ""
            start = monotonic()
            result = run_experiment(data, experiment, level, device, partial(_progress, on_progress, prefix))
            results[level] = origin | result | {"seconds": monotonic() - start}
            if level != missing[-1]:
                save()
        return {"out": str(folder.path), **save()}


def _progress(on_progress: OnProgress | None, prefix: str, title: str) -> Callable[[float], Any]:
    if on_progress is None:
        return lambda _: None
    return partial(on_progress, prefix + title)


def _default_folder(experiment: Experiment, preset: str, levels: list[float]) -> Path:
    name = f"bound-{experiment.dataset}-{preset}-seed{experiment.seed}"
    if any(levels):
        name += "-noise" + "-".join(f"{level:g}" for level in levels)
    return Path("runs", name)
