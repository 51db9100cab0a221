"""A worker that goes wrong on demand. It needs no torch, so its processes start at once."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from gene_nas.trial import Hardware, Trial


class Faulty:
    """`faults` says what happens on a cell: always, or only the first time if it ends in "once".

    Each attempt leaves a file in `log`, named after its cell and process.
    """

    hardware = Hardware("cpu", "none", 1, False)

    def __init__(self, log, faults=None, seconds=0.0):
        self.log, self.faults, self.seconds = Path(log), faults or {}, seconds
        self.log.mkdir(exist_ok=True)

    def run(self, job):
        fault = self.faults.get(job.index, "")
        if fault.endswith(" once"):
            fault = "" if attempts(self.log, job.index) else fault.removesuffix(" once")
        (self.log / f"{job.index}-{os.getpid()}-{time.monotonic_ns()}").touch()
        time.sleep(3600 if fault == "hang" else self.seconds)
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault == "crowded" and len(attempts(self.log, job.index)) == 1:
            return job.failed("gpu_full", "OutOfMemoryError: on purpose")
        if fault.endswith("Error"):
            return job.failed("device_error" if fault == "AcceleratorError" else "error", f"{fault}: on purpose")
        gene = float((job.index + job.seed) * (job.stop or 7) % 101)
        return Trial(
            index=job.index, arch=job.arch, status="ok", gene=gene, train_loss=gene, u_sgd=0.0, steps=job.stop,
            parameters=1, macs=1, measures={"logsynflow": float(job.index)}, checkpoint=b"state" if job.stop else None,
        )  # fmt: skip


def attempts(log, index="*"):
    """The process of each attempt at a cell."""
    return [int(path.name.split("-")[1]) for path in Path(log).glob(f"{index}-*")]


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def wait_for(condition):
    deadline = time.monotonic() + 200
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found
