"""`gene-nas bound`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from gene_nas.cli import options
from gene_nas.errors import UserError

_DATASETS = ("digits", "mnist", "cifar10")
_PRESETS = ("smoke", "paper")
_COMPARATORS = {
    "ultra_wide": "ultra-wide",
    "vc": "VC",
    "norm": "norm-based",
    "arora": "Arora et al.",
    "cao_gu": "Cao and Gu",
}


def bound(
    dataset: Annotated[
        str, Option(metavar="|".join(_DATASETS), callback=options.dataset_name, help="1 against 7, or cat against dog.")
    ] = "digits",
    data_dir: Annotated[
        Path | None,
        Option(metavar="DIR", callback=options.expanded, help="Where MNIST or CIFAR-10 is. Else it is downloaded."),
    ] = None,
    preset: Annotated[
        str, Option(metavar="|".join(_PRESETS), callback=options.lower, help="5 sets of 100 images, or 20 of 1,000.")
    ] = "smoke",
    seed: Annotated[int, Option(help="Seeds the weights, the sets, the batches and the noise.")] = 0,
    out: Annotated[
        Path | None, Option(metavar="DIR", callback=options.expanded, help="For the numbers and the figures.")
    ] = None,
    label_noise: Annotated[
        str, Option(metavar="SHARE,...", help="Flip this share of the labels. Several, as in 0,0.2,0.4, make a sweep.")
    ] = "0",
    train_size: Annotated[int | None, Option(help="Images in a training set. [default: the preset's]")] = None,
    sets: Annotated[int | None, Option(help="Training sets that the bound samples. [default: the preset's]")] = None,
    time: Annotated[float | None, Option(help="How long the flow lasts. [default: the preset's]")] = None,
    width: Annotated[int | None, Option(help="Units in a hidden layer. [default: 100]")] = None,
    batch_size: Annotated[int | None, Option(help="Follow stochastic gradient flow, with batches this large.")] = None,
    device: options.Device = "auto",
    threads: Annotated[int | None, Option(help="CPU threads. [default: torch's, one per core]")] = None,
    json: options.Json = False,
) -> None:
    """Train a small network on two classes, and compare it with its kernel machine and its generalisation bound."""
    flags: dict[str, Any] = dict(locals())
    del flags["json"]
    flags["label_noise"] = _noise_levels(label_noise)
    try:
        from gene_nas import run_bound_experiment
        from gene_nas.cli import display, progress

        with progress.titled_progress() as show:
            report = run_bound_experiment(**flags, on_progress=show)
    except KeyboardInterrupt:
        print("Interrupted. The finished noise levels are saved, and the same command resumes.", file=sys.stderr)
        raise Exit(options.INTERRUPTED) from None
    if json:
        display.print_json(report)
    else:
        results = [result for result in report["sweep"] or [report] if result["label_noise"] in flags["label_noise"]]
        print(*map(_summary, results), *results[-1]["notes"], sep="\n")
        print(f"The numbers and figures are in {report['out']}")


def _noise_levels(text: str) -> list[float]:
    try:
        return [float(word) for word in text.replace(",", " ").split() or [text]]
    except ValueError:
        raise UserError(f"`label_noise` must be shares such as 0.2 or 0,0.2,0.4, not {text!r}") from None


def _summary(result: dict[str, Any]) -> str:
    others = (f"{_COMPARATORS[name]} {value:.3g}" for name, value in result["comparators"].items() if value is not None)
    return (
        "At time {time:g}, with label noise {label_noise:g}\n"
        "  Largest error in a held-out loss: kernel machine {equivalence_error:.1e}, "
        "gradient descent {descent_error:.1e}\n"
        "  Gap {gap:.4f} = held-out loss {held_out_loss:.4f} - training loss {train_loss:.4f}\n"
        "  Bound {bound:.4f} = 2 x min(U_1 {u1:.4f}, U_2 {u2:.4f}); from one run {single_run_bound:.4f}\n"
        "  Confidence term, not included: {confidence_term:.4f} for delta = {delta:g}\n"
    ).format(**result) + f"  Other bounds: {', '.join(others)}\n"
