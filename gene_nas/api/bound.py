"""The experiment of the paper's kernel machine and generalisation bound, in one call."""

from collections.abc import Callable, Iterable
from typing import Any

from gene_nas.bound_experiment.setup import preset_experiment
from gene_nas.bound_experiment.sweep import noise_levels, run_sweep
from gene_nas.planning.spaces import PathLike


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
    experiment = preset_experiment(
        preset, dataset, seed, train_size=train_size, sets=sets, time=time, width=width, batch_size=batch_size
    )
    levels = noise_levels(label_noise)
    return run_sweep(experiment, preset, levels, data_dir, out, device, threads, on_progress)
