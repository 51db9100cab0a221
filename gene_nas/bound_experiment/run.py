"""The experiment's measurements, as plain values."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gene_nas.bound_experiment.setup import Experiment, TwoClasses, WideNetwork, draw, logistic_loss
from gene_nas.gradients.kernels import neural_tangent_kernel
from gene_nas.gradients.per_sample import Pair, SampleSet
from gene_nas.theory.bounds import Bound, generalisation_bound, single_run_bound
from gene_nas.theory.comparators import arora_bound, cao_gu_bound, norm_bound, ultra_wide_bound, vc_bound
from gene_nas.theory.flow import FlowTraining, GradientFlow, segments
from gene_nas.theory.learner import Progress, borrowed
from gene_nas.theory.machine import KernelMachine, kernel_machine

_SHOWN_SAMPLES = 5
_SMALL_POOL = (
    "The training sets are drawn from only {count:,} images, so they differ less than independent sets would, "
    "and the bound is too low for the held-out gap."
)


def run_experiment(
    data: TwoClasses, experiment: Experiment, label_noise: float, device: torch.device, stage: Callable[[str], Progress]
) -> dict[str, Any]:
    """Return the results at the final time, with their series under "over_time".

    `stage(title)` gives the function that is told the progress of one part of the work.
    """
    held_out, (train, *others) = draw(data, experiment, label_noise, device)
    model = WideNetwork(train[0].shape[1], experiment.width, experiment.hidden_layers, experiment.seed).to(device)
    flow, loss = experiment.flow, logistic_loss
    machine = kernel_machine(model, train, held_out, flow, loss_fn=loss, progress=stage("Kernel machine"))
    descent = _losses_along(model, train, held_out, experiment.descent)
    single = single_run_bound(model, train, flow, loss_fn=loss, progress=stage("Bound from one run"))
    progress = stage(f"Bound from {len(others)} runs")
    bound = generalisation_bound(model, train, others, flow, loss_fn=loss, progress=progress)
    held_out_loss = machine.losses.mean(1)
    series = {
        "time": machine.times,
        "equivalence_error": (machine.predictions - machine.losses).abs().amax(1),
        "descent_error": (descent - machine.losses).abs().amax(1),
        "descent_mean_error": (descent - machine.losses).abs().mean(1),
        "train_loss": machine.train_loss,
        "held_out_loss": held_out_loss,
        "gap": held_out_loss - machine.train_loss,
        "u1": bound.u1,
        "u2": bound.u2,
        "bound": bound.bound,
        "single_run_bound": single.bound,
    }
    over_time = {name: values.tolist() for name, values in series.items() if values is not None}
    shown = {"network": machine.losses, "kernel_machine": machine.predictions, "descent": descent}
    pool_size = len(data.pool[1])
    return {
        "label_noise": label_noise,
        **{name: values[-1] for name, values in over_time.items()},
        "confidence_term": bound.confidence,
        "delta": bound.delta,
        "comparators": _comparators(model, train, machine, bound, stochastic=flow.batch_size is not None),
        "notes": [*bound.notes, *[_SMALL_POOL.format(count=pool_size)] * (pool_size < 2 * experiment.train_size)],
        "over_time": over_time,
        "sample_losses": {name: losses[:, :_SHOWN_SAMPLES].T.tolist() for name, losses in shown.items()},
    }


def _losses_along(model: nn.Module, train: Pair, test: Pair, flow: GradientFlow) -> Tensor:
    with borrowed(model, logistic_loss) as learner:
        run = FlowTraining(learner, SampleSet(*train), flow)
        losses = [run.losses(SampleSet(*test))]
        for segment in segments(flow, len(train[1])):
            run.advance(segment)
            if segment.recorded:
                losses.append(run.losses(SampleSet(*test)))
    return torch.stack(losses).cpu()


def _comparators(
    model: nn.Module, train: Pair, machine: KernelMachine, bound: Bound, stochastic: bool
) -> dict[str, float | None]:
    """Return the other bounds, with None where one does not apply or is infinite. This changes the model."""
    size, time, b = len(train[1]), bound.times[-1].item(), bound.b[-1].item()
    bounds = {
        "ultra_wide": math.inf if stochastic else ultra_wide_bound(neural_tangent_kernel(model, train[0]), time, b),
        "vc": vc_bound(model, size),
        "arora": arora_bound(*train),
        "cao_gu": cao_gu_bound(model.double(), train[0].double(), train[1]),
    }
    model.load_state_dict(machine.weights)
    bounds["norm"] = norm_bound(model, size)
    return {name: value if math.isfinite(value) else None for name, value in bounds.items()}
