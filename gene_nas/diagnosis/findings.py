"""A diagnosis, and the order in which its findings are made."""

import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

import joblib
import torch

from gene_nas import __version__
from gene_nas.devices import backend_of, reproducible, resolve_device, visible_devices
from gene_nas.diagnosis.device_checks import CHECKS
from gene_nas.native import library
from gene_nas.tasks.seeding import seeded
from gene_nas.training.replay import GRAPHS_VARIABLE

_LIBRARIES = "numpy", "scipy", "scikit-learn", "pandas", "ray"
_VARIABLES = GRAPHS_VARIABLE, library.SWITCH, "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE", "OMP_NUM_THREADS"


@dataclass(frozen=True)
class Check:
    """One check of one device. `detail` says what was found, or what went wrong."""

    device: str
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found.

    Attributes:
        facts: The versions, the hardware and the settings, by name. They hold no path, host name or user name.
        checks: The checks of each device in turn.
    """

    facts: dict[str, str]
    checks: list[Check]

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)


def growing_diagnosis(device: str | None) -> Iterator[Diagnosis]:
    """Yield the diagnosis so far, once the facts are known and after each check of one device, or of all."""
    faults = visible_devices() if device is None else {resolve_device(device): None}
    facts = _facts()
    checks: list[Check] = []
    yield Diagnosis(facts, checks)
    for each, fault in faults.items():
        for check in _checks(each, fault):
            checks = [*checks, check]
            yield Diagnosis(facts, checks)


def _checks(device: torch.device, fault: str | None) -> Iterator[Check]:
    if fault:
        yield Check(str(device), "usable", False, fault)
        return
    for name, check in CHECKS.items():
        try:
            with reproducible(device, 1), seeded(0, device), torch.enable_grad():
                passed, detail = check(device)
        except Exception as error:  # a faulty device can raise anything
            passed, detail = False, f"{type(error).__name__}: {error}"
        yield Check(str(device), name, passed, detail)


def _facts() -> dict[str, str]:
    facts = {"gene-nas": __version__, "Python": platform.python_version(), "system": platform.platform()}
    facts |= {"torch": str(torch.__version__)} | {name: _version(name) for name in _LIBRARIES}
    facts |= {"cores": str(joblib.cpu_count()), "compiled kernels": "yes" if library.is_available() else "no"}
    for device, fault in visible_devices().items():
        facts[str(device)] = "unusable" if fault else backend_of(device).details(device)
    return facts | {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def _version(name: str) -> str:
    try:
        return version(name)
    except PackageNotFoundError:
        return "not installed"
