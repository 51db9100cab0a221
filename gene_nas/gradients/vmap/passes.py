"""A chunk's pass under `vmap`. Samples that take different branches of the model go in different groups."""

import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gene_nas.gradients.isolation import scratch_attributes
from gene_nas.gradients.passes import Objective, PassResult, read_tape
from gene_nas.gradients.reductions import Reduction
from gene_nas.gradients.samples import Samples, apply, count, refilled, take, tensors
from gene_nas.gradients.tape import Tape, note_path
from gene_nas.gradients.vmap.mode import BranchSplit, UnderVmap


@dataclass(frozen=True)
class VmapPlan:
    """The layers that run one sample at a time (`looped`), and those that take the user's rules (`registered`)."""

    looped: frozenset[str] = frozenset()
    registered: frozenset[str] = frozenset()
    channels_last: bool = False
    paths: dict[str, str] = field(default_factory=dict)


def vmap_pass(
    objective: Objective,
    inputs: Samples,
    targets: Samples,
    reduction: Reduction,
    plan: VmapPlan,
    paths: dict[str, str] | None = None,
) -> PassResult:
    """One forward and one backward pass of each group. `paths` is told of every path that is slower than a rule."""
    paths = {} if paths is None else paths
    try:
        return _one_group(objective, inputs, targets, reduction, plan, paths)
    except BranchSplit as split:
        branches = split.branches.to(objective.device)
    missed: set[str] = set()
    output_bytes: list[list[int]] = []

    def group(members: Tensor) -> tuple[Tensor, dict[str, Any]]:
        result = vmap_pass(objective, take(inputs, members), take(targets, members), reduction, plan, paths)
        missed.update(result.missed)
        output_bytes.append(result.output_bytes)
        return members, result.results

    results = reduction.join((group(branches == branch) for branch in branches.unique()), len(branches))
    return PassResult(results, frozenset(missed), max(output_bytes, key=sum))


def _one_group(
    objective: Objective, inputs: Samples, targets: Samples, reduction: Reduction, plan: VmapPlan, paths: dict[str, str]
) -> PassResult:
    model, tape, modes = objective.model, Tape(objective.parameters, count(inputs), plan.channels_last, reduction), []

    def loss(*own: Tensor) -> Any:
        mode = UnderVmap(tape, own[0])
        modes.append(mode)
        for name in plan.looped | plan.registered:
            layer = model.get_submodule(name)
            treatment = mode.registered_layer if name in plan.registered else mode.looped_layer
            vars(layer)["forward"] = partial(treatment, layer, layer.forward)
        x, y = refilled((inputs, targets), own)
        outputs = objective.outputs(mode, x)
        if objective.loss.takes_vmap:
            return objective.loss.compute(outputs, y)
        return mode.loop(objective.loss.compute, (outputs, y), {})

    with objective.scratch_state(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # vmap loops over an operation by itself
        with scratch_attributes(model):  # a tensor that a layer keeps is of no use outside vmap
            losses = torch.vmap(loss, randomness="different")(*tensors(apply(lambda t: t[:, None], (inputs, targets))))
        results, missed = read_tape(objective, tape, apply(lambda t: t.squeeze(1), losses))
    for name, path in modes[0].paths.items():
        note_path(paths, name, path)
    return PassResult(results, missed, modes[0].output_bytes)
