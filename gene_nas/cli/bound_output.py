"""What `gene-nas bound` shows and saves."""

import io
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from gene_nas.errors import UserError
from gene_nas.storage.files import write_whole
from gene_nas.theory.experiment.figures import bound_figure, machine_figure, noise_figure

_NUMBERS = "bound.json"
_FIGURES = _MACHINE, _BOUND, _NOISE = "kernel-machine.png", "bound.png", "label-noise.png"
_SECONDS_BETWEEN_LINES = 10.0
_COMPARATORS = {
    "ultra_wide": "ultra-wide",
    "vc": "VC",
    "norm": "norm-based",
    "arora": "Arora et al.",
    "cao_gu": "Cao and Gu",
}


def saved_levels(out: Path, settings: dict[str, Any], data_sha256: str) -> int:
    """How many noise levels of this experiment the folder holds. It is refused if a write would replace other work."""
    path = out / _NUMBERS
    if not path.exists():
        for name in _FIGURES:
            if (out / name).exists():
                raise UserError(f"{out / name} would be overwritten, and has no {_NUMBERS} beside it: give a new --out")
        return 0
    try:
        report = json.loads(path.read_bytes())
        stored, count = report["settings"], len(report["sweep"]) or 1
        changes = [f"{name} was {stored[name]}" for name, value in settings.items() if stored[name] != value]
    except (ValueError, LookupError, TypeError):
        raise UserError(f"{path} is not a result of this command: give a new --out") from None
    if changes:
        raise UserError(f"{path} holds an experiment with other settings ({', '.join(changes)}): give a new --out")
    if report.get("data_sha256", data_sha256) != data_sha256:
        raise UserError(f"{path} holds an experiment on other images: give a new --out")
    return count


@contextmanager
def stages(prefix: str) -> Iterator[Callable[[str], Callable[[float], None]]]:
    """Progress on standard error: bars on a terminal, else lines for a log."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def stage(title: str) -> Callable[[float], None]:
            task, shown = bars.add_task(prefix + title, total=1), time.monotonic()

            def update(share: float) -> None:
                nonlocal shown
                bars.update(task, completed=share)
                if not console.is_terminal and (share == 1 or time.monotonic() - shown > _SECONDS_BETWEEN_LINES):
                    print(f"{prefix}{title}: {int(100 * share)}%", file=sys.stderr)
                    shown = time.monotonic()

            return update

        yield stage


def write(out: Path, report: dict[str, Any]) -> None:
    write_whole(out / _NUMBERS, f"{json.dumps(report, indent=1, allow_nan=False)}\n".encode())
    settings = report["settings"]
    title = f"{settings['dataset']}, n = {settings['train_size']:,}, {settings['sets']} training sets"
    title += f", batches of {settings['batch_size']}" if settings["batch_size"] else ""
    first = title + (f", label noise {report['label_noise']:g}" if report["label_noise"] else "")
    figures = {_MACHINE: machine_figure(report, first), _BOUND: bound_figure(report, first)}
    if report["sweep"]:
        figures[_NOISE] = noise_figure(report["sweep"], title)
    for name, figure in figures.items():
        figure.savefig(image := io.BytesIO(), format="png")
        write_whole(out / name, image.getvalue())


def summary(result: dict[str, Any]) -> str:
    others = (f"{_COMPARATORS[name]} {value:.3g}" for name, value in result["comparators"].items() if value is not None)
    return (
        "At time {time:g}, with label noise {label_noise:g}\n"
        "  Largest error in a held-out loss: kernel machine {equivalence_error:.1e}, "
        "gradient descent {descent_error:.1e}\n"
        "  Gap {gap:.4f} = held-out loss {held_out_loss:.4f} - training loss {train_loss:.4f}\n"
        "  Bound {bound:.4f} = 2 x min(U_1 {u1:.4f}, U_2 {u2:.4f}); from one run {single_run_bound:.4f}\n"
        "  Confidence term, not included: {confidence_term:.4f} for delta = {delta:g}\n"
    ).format(**result) + f"  Other bounds: {', '.join(others)}\n"
