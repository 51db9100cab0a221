"""From a device's name to a device that works."""

import os
import re
import warnings

import torch

from gene_nas.devices.backend import Backend
from gene_nas.devices.cuda import Cuda
from gene_nas.devices.mps import Mps
from gene_nas.errors import UserError
from gene_nas.trial import Hardware

BACKENDS: dict[str, Backend] = {"cpu": Backend(), "cuda": Cuda(), "mps": Mps()}


def backend_of(device: torch.device) -> Backend:
    """Return what is known of a device's kind. A model on an unknown kind is treated as one on a CPU."""
    return BACKENDS.get(device.type, BACKENDS["cpu"])


def parse_device(name: str) -> tuple[str, int | None]:
    """Split a device's name into its kind, which may be `auto`, and its number. Raises `UserError` if it is unknown.

    >>> parse_device("cuda:1"), parse_device("cpu:0")
    (('cuda', 1), ('cpu', None))
    """
    match = re.fullmatch(r"([a-z]+)(?::([0-9]+))?", name)
    if name != "auto" and not (match and match[1] in BACKENDS):
        raise UserError(f"unknown device {name!r}: choose from auto, cpu, cuda, cuda:N, mps")
    kind, _, index = name.partition(":")
    return kind, int(index) if index and kind != "cpu" else None


def visible_devices() -> dict[torch.device, str | None]:
    """Return the CPU and each GPU that torch sees, with the reason why it cannot be used, if there is one."""
    devices: dict[torch.device, str | None] = {}
    for kind in BACKENDS:
        devices |= {torch.device(kind): None} if kind == "cpu" else _visible(kind)
    return devices


def _visible(kind: str) -> dict[torch.device, str | None]:
    backend = BACKENDS[kind]
    return {torch.device(kind, index): backend.why_unusable(index) for index in range(backend.count())}


def usable_gpus(name: str) -> list[torch.device]:
    """Return the GPUs that a device's name stands for, and warn of any that are passed over.

    Raises `UserError` with the cause if it names GPUs and none of them works. `auto` then stands for the CPU.
    """
    kind, index = parse_device(name)
    if kind == "cpu":
        return []
    if kind == "auto":
        kind = next((kind for kind, backend in BACKENDS.items() if backend.is_automatic and backend.count()), "cuda")
    visible = _visible(kind)
    named = {device: fault for device, fault in visible.items() if index in (None, device.index)}
    usable = [device for device, fault in named.items() if fault is None]
    if not usable and name != "auto":
        cause = next(iter(named.values()), f"this build of torch sees {len(visible)} {kind.upper()} devices")
        raise UserError(f"device {name} is not available: {cause}")
    for device in named.keys() - usable:
        warnings.warn(f"{device} is left out: {named[device]}", stacklevel=1)
    return usable


def resolve_device(name: str) -> torch.device:
    """Return the device of one worker: the first that the name stands for. Raises `UserError` if there is none."""
    return next(iter(usable_gpus(name)), torch.device("cpu"))


def hide_gpus() -> None:
    """Make `auto` stand for the CPU in this process, which must not have used a GPU yet."""
    for backend in BACKENDS.values():
        os.environ.update(backend.showing([]))


def describe(device: torch.device, threads: int) -> Hardware:
    """Return what a run's record says of a worker on this device."""
    backend = backend_of(device)
    return Hardware(str(device), backend.name(device), threads, backend.has_native_bfloat16(device))
