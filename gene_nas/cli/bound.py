"""`gene-nas bound`."""

import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from gene_nas import __version__
from gene_nas.cli import options
from gene_nas.errors import UserError, require_choice, require_range, require_seed
from gene_nas.executors.placement import Placement

_DATASETS = ("digits", "mnist", "cifar10")
_PRESETS = ("smoke", "paper")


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
    duration: Annotated[float | None, Option("--time", help="How long the flow lasts. [default: the preset's]")] = None,
    width: Annotated[int | None, Option(help="Units in a hidden layer. [default: 100]")] = None,
    batch_size: Annotated[int | None, Option(help="Follow stochastic gradient flow, with batches this large.")] = None,
    device: options.Device = "auto",
    threads: Annotated[int | None, Option(help="CPU threads. [default: torch's, one per core]")] = None,
    json: options.Json = False,
) -> None:
    """Train a small network on two classes, and compare it with its kernel machine and its generalisation bound."""
    require_choice("dataset", dataset, _DATASETS)
    require_choice("preset", preset, _PRESETS)
    require_seed("seed", seed)
    Placement(device=device, threads=1 if threads is None else threads)  # which checks them
    levels = _noise_levels(label_noise)
    if dataset == "digits" and data_dir:
        print("Warning: digits does not use --data-dir. For MNIST or CIFAR-10, give --dataset too.", file=sys.stderr)

    import torch

    from gene_nas.cli import bound_output as output
    from gene_nas.cli.display import print_json
    from gene_nas.devices import describe, reproducible, resolve_device
    from gene_nas.storage.files import hold
    from gene_nas.theory.experiment.run import run_experiment
    from gene_nas.theory.experiment.setup import load_two_classes, preset_experiment

    overrides = {"train_size": train_size, "sets": sets, "time": duration, "width": width, "batch_size": batch_size}
    experiment = preset_experiment(preset, dataset, seed, **overrides)
    settings = {"preset": preset, **asdict(experiment), "label_noise": levels}
    noise_name = "-noise" + "-".join(f"{level:g}" for level in levels) if any(levels) else ""
    out = out or Path("runs", f"bound-{dataset}-{preset}-seed{seed}{noise_name}")
    place, threads = resolve_device(device), threads or torch.get_num_threads()
    data, results = load_two_classes(dataset, data_dir), []
    hardware, data_sha256 = describe(place, threads)._asdict(), data.fingerprint()
    about = {"format_version": 1, "version": __version__, "hardware": hardware, "data_sha256": data_sha256}
    print(f"Drawing from {len(data.pool[1]):,} images, with {len(data.held_out[1]):,} held out", file=sys.stderr)
    with hold(out, "experiment"), reproducible(place, threads):
        saved = output.saved_levels(out, settings, data_sha256)
        try:
            for level in levels:
                start = time.monotonic()
                with output.stages(f"Label noise {level:g}: " if any(levels) else "") as stage:
                    result = run_experiment(data, experiment, level, place, stage)
                results.append(result | {"seconds": time.monotonic() - start})
                report = {**about, "settings": settings, **results[0], "sweep": results if len(levels) > 1 else []}
                if len(results) >= saved:
                    output.write(out, report)
        except KeyboardInterrupt:
            print("Interrupted." + f" The finished noise levels are in {out}" * bool(results or saved), file=sys.stderr)
            raise Exit(options.INTERRUPTED) from None
    if json:
        print_json({"out": str(out), **report})
    else:
        print(*map(output.summary, results), *result["notes"], f"The numbers and figures are in {out}", sep="\n")


def _noise_levels(text: str) -> list[float]:
    try:
        levels = [float(word) for word in text.replace(",", " ").split() or [text]]
    except ValueError:
        raise UserError(f"label_noise must be shares such as 0.2 or 0,0.2,0.4, not {text!r}") from None
    for level in levels:
        require_range("label_noise", level, 0, 1)
    return list(dict.fromkeys(levels))
