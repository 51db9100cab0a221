"""Runs the benchmarks, and prints their tables as Markdown."""

import argparse
import platform
from pathlib import Path

import joblib
import torch

from benchmarks import (
    candidate,
    compare,
    engine,
    fidelity,
    gpu,
    kernel_machine,
    kernels,
    large_data,
    latency,
    moments,
    probes,
    step,
)
from benchmarks.bench import RELEASE, Bench
from gene_nas.devices import describe, resolve_device
from gene_nas.errors import UserError

BENCHMARKS = {
    "compare": compare.compare,
    "peers": compare.peers,
    "moments": moments.moments,
    "memory": moments.memory,
    "probes": probes.probes,
    "kernels": kernels.kernels,
    "relu-machine": kernel_machine.relu,
    "step": step.step,
    "paper-cell": candidate.paper_cell,
    "probing-share": candidate.probing_share,
    "gpu": gpu.first_gpu,
    "scaling": engine.scaling,
    "overhead": engine.overhead,
    "growth": engine.growth,
    "large-data": large_data.large_data,
    "start-up": engine.start_up,
    "schedules": fidelity.schedules,
    "precision": fidelity.precision,
    "compile": step.compiled,
    "latency": latency.latency,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default each that is present")
    parser.add_argument("--data-dir", type=Path, help="CIFAR-10; without it, timings use random images")
    parser.add_argument("--cache", type=Path, default=Path("runs/benchmarks"), help="lets untimed benchmarks resume")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to check that the timed ones run")
    parser.add_argument(
        "--against", default=RELEASE, metavar="REVISION", help="for compare and peers; by default the release"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"unknown benchmark {', '.join(unknown)}: choose from {', '.join(BENCHMARKS)}")
    options.cache.mkdir(parents=True, exist_ok=True)
    for device in [options.device] if options.device else ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        hardware = describe(resolve_device(device), 1)
        native = "native" if hardware.native_bfloat16 else "no native"
        versions = f"torch {torch.__version__}, Python {platform.python_version()}"
        print(f"# {hardware.name}, {joblib.cpu_count()} cores, {native} bfloat16, {versions}\n")
        for name in options.names or BENCHMARKS:
            bench = Bench(device, options.data_dir, options.cache, options.quick, options.against)
            try:
                for table in BENCHMARKS[name](bench):
                    print(table, flush=True)
            except UserError as error:
                print(f"{name} was not run: {error}\n", flush=True)


if __name__ == "__main__":
    main()
