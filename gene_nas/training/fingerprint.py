"""Knowing the user's model again by what it is and does, so that a resume notices when its code has changed."""

import hashlib
import re

import numpy as np
import torch

from gene_nas.devices import reproducible
from gene_nas.gradients.losses import batch_loss
from gene_nas.gradients.samples import call, tensors
from gene_nas.metrics.metric import Candidate
from gene_nas.tasks.seeding import CPU, seeded
from gene_nas.tasks.task import reference_tensor
from gene_nas.trial import Fingerprint

_OUTPUTS = 8
_TOLERANCE = 1e-3  # another processor rounds differently


def take_fingerprint(candidate: Candidate) -> Fingerprint:
    """Build the candidate under the seed 0, and run it on the CPU on a few fixed inputs."""
    task, recipe = candidate.task, candidate.recipe
    with reproducible(CPU, 1), seeded(0):
        read = task.fingerprint_pair(recipe)
        with torch.enable_grad():
            model, optimizer = candidate.build(recipe)
        inputs, targets = read(reference_tensor(model.cpu()))
        with torch.no_grad():
            outputs = call(model, inputs)
            loss = None if task.loss_fn is None else batch_loss(outputs, targets, task.loss(recipe, CPU)).nan_to_num()
        if optimizer is None and task.optimizer is not None:
            optimizer = task.optimizer(model.parameters())
    first = tensors(outputs)[0].float().nan_to_num()
    weights = [(name, tuple(each.shape), each.requires_grad) for name, each in model.named_parameters()]
    update = None if optimizer is None else f"{type(optimizer).__name__} {[_rates(g) for g in optimizer.param_groups]}"
    return Fingerprint(
        layers=_digest(f"{model} {weights}"),
        outputs=torch.atleast_1d(first).transpose(0, -1).flatten()[:_OUTPUTS].tolist(),
        optimizer=update and _digest(update),
        loss=None if loss is None else loss.item(),
    )


def _rates(group: dict) -> list[tuple[str, object]]:
    """Return a parameter group's numbers. Its switches are left out, since releases of torch add to them."""
    return [(name, value) for name, value in sorted(group.items()) if value and isinstance(value, float | tuple)]


def _digest(text: str) -> str:
    return hashlib.sha256(re.sub(r"0x[0-9a-fA-F]{6,}", "", text).encode()).hexdigest()


def difference(now: Fingerprint, before: Fingerprint) -> str | None:
    """Say what has changed between two fingerprints of a candidate, if anything."""
    if now.layers != before.layers or not _close(now.outputs, before.outputs):
        return "has other layers, weights or outputs"
    if now.optimizer != before.optimizer:
        return "has another optimiser"
    if not _close(*([] if each.loss is None else [each.loss] for each in (now, before))):
        return "has another loss"
    return None


def _close(now: list[float], before: list[float]) -> bool:
    return len(now) == len(before) and np.allclose(
        now, before, rtol=0, atol=_TOLERANCE * max(map(abs, before), default=0)
    )
