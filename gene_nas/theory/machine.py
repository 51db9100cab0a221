"""The loss path kernel, and the trained network's loss as a kernel machine."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError, require_range
from gene_nas.gradients.kernels import TangentKernel
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.per_sample import Pair, SampleSet, checked_samples, require_finite_result
from gene_nas.theory.flow import FlowTraining, GradientFlow, record_times, segments
from gene_nas.theory.learner import Learner, Progress, borrowed
from gene_nas.theory.updates import OptimiserSteps, attribute, updates


@dataclass(frozen=True, eq=False)
class KernelMachine:
    """A trained network beside the kernel machine that predicts its losses.

        predictions[-1] = losses[0] - kernel.mean(1) + weight_decay

    Attributes:
        times: When results were read. An optimiser has two times: 0 and its number of steps.
        losses: The network's loss on each test sample, with a row for each of `times`.
        predictions: The machine's predictions of those.
        train_loss: The mean training loss at each of `times`.
        kernel: The integrated kernel, with a row for each test sample and a column for each training sample.
        weight_decay: What weight decay added to each test loss.
        weights: The trained model's state, for `load_state_dict`. BatchNorm has gathered no running statistics, so
            call such a model on one sample at a time, in training mode.
    """

    times: Tensor
    losses: Tensor
    predictions: Tensor
    train_loss: Tensor
    kernel: Tensor
    weight_decay: Tensor
    weights: dict[str, Tensor] = field(repr=False)

    @property
    def error(self) -> float:
        """The largest difference between the machine and the network at the end."""
        return (self.predictions[-1] - self.losses[-1]).abs().max().item()

    @property
    def influence(self) -> Tensor:
        """What each training sample added to each test loss."""
        return -self.kernel / self.kernel.shape[1]

    def most_influential(self, test_index: int, count: int = 5) -> tuple[list[int], list[int]]:
        """The training samples that lowered this test loss most, and those that raised it most, strongest first."""
        require_range("test_index", test_index, -len(self.kernel), len(self.kernel) - 1)
        require_range("count", count, 1)
        row, order = self.kernel[test_index].sort(descending=True, stable=True)
        return order[row > 0][:count].tolist(), order[row < 0].flip(0)[:count].tolist()


def loss_path_kernel(
    model: nn.Module,
    train: Pair,
    flow: GradientFlow,
    samples: Pair | None = None,
    others: Pair | None = None,
    *,
    loss_fn: LossFn | None = None,
) -> Tensor:
    """Compute K_T(samples_i, others_j), the loss tangent kernel integrated over a gradient flow.

    Args:
        model: The start of the flow. It is left as it was.
        train: The pair (inputs, targets) whose loss the flow descends.
        flow: The flow's time and solver.
        samples: The pair of the kernel's rows. The default is `train`.
        others: The pair of its columns. The default is `samples`.
        loss_fn: `loss_fn(outputs, targets)`, the mean or the sum of each sample's own loss. The default is
            cross-entropy.

    Returns:
        The kernel, in float64 on the CPU.

    Raises:
        UserError: If the loss is of another kind, or a gradient is not finite.

    >>> train = torch.tensor([[1.0], [2.0]]), torch.zeros(2)
    >>> kernel = loss_path_kernel(nn.Linear(1, 1), train, GradientFlow(10), loss_fn=lambda outputs, _: outputs.sum())
    >>> kernel.round(decimals=3)
    tensor([[20., 30.],
            [30., 50.]], dtype=torch.float64)
    """
    require_flow(flow)
    training_set = checked_samples(model, train, "train")
    rows = training_set if samples is None else checked_samples(model, samples, "samples")
    columns = None if others is None else checked_samples(model, others, "others")
    with borrowed(model, loss_fn, training_set) as learner:
        run = FlowTraining(learner, training_set, flow)
        kernel = partial(TangentKernel(learner.gradients, remember=True), rows, columns)
        total = sum(
            (run.advance(segment, kernel)[0] for segment in segments(flow, len(training_set))), learner.zero.double()
        )
    require_finite_result(total, rows, columns)
    return total.cpu()


def require_flow(flow: GradientFlow) -> None:
    """Refuse any training but a gradient flow."""
    if not isinstance(flow, GradientFlow):
        raise UserError(f"this is derived for a GradientFlow only, not for {type(flow).__name__}")


def kernel_machine(
    model: nn.Module,
    train: Pair,
    test: Pair,
    training: GradientFlow | OptimiserSteps,
    *,
    loss_fn: LossFn | None = None,
    progress: Progress = lambda share: None,
) -> KernelMachine:
    """Train the model, and predict each test loss from its initial value and the integrated kernel alone.

    Under gradient flow, loss(w_T, z) = loss(w_0, z) - mean_i K_T(z, z_i).

    Args:
        model: The start of the training. It is left as it was.
        train: The pair (inputs, targets) to train on.
        test: The pair whose losses are predicted.
        training: A gradient flow, or the steps of an optimiser.
        loss_fn: `loss_fn(outputs, targets)`, the mean or the sum of each sample's own loss. The default is
            cross-entropy.
        progress: It is called with the share of the work that is done.

    Returns:
        The network's losses, the machine's predictions of them, and the kernel.

    Raises:
        UserError: If the loss or the optimiser is of another kind, or a gradient is not finite.

    >>> train, test = ((torch.randn(count, 4), torch.randint(3, (count,))) for count in (20, 5))
    >>> kernel_machine(nn.Linear(4, 3), train, test, GradientFlow(5)).error < 1e-4
    True
    """
    if not isinstance(training, GradientFlow | OptimiserSteps):
        raise UserError(f"training must be a GradientFlow or OptimiserSteps, not {type(training).__name__}")
    sets = checked_samples(model, train, "train"), checked_samples(model, test, "test")
    with borrowed(model, loss_fn, sets[0]) as learner:
        require_finite_result(learner.losses(sets[1]), sets[1])
        if isinstance(training, GradientFlow):
            return _along_flow(learner, *sets, training, progress)
        return _along_updates(learner, *sets, training, progress)


def _along_flow(
    learner: Learner, train: SampleSet, test: SampleSet, flow: GradientFlow, progress: Progress
) -> KernelMachine:
    run, path = FlowTraining(learner, train, flow), segments(flow, len(train))
    tangent_kernel = TangentKernel(learner.gradients, remember=True)
    initial = run.losses(test)
    kernel, readings = initial.new_zeros(len(test), len(train)), [(initial, initial, run.losses(train).mean())]
    for segment in path:
        (part,) = run.advance(segment, partial(tangent_kernel, test, run.batch(segment)))
        if segment.batch is None:
            kernel += part
        else:
            kernel[:, segment.batch] += part * (len(train) / len(segment.batch))
        if segment.recorded:
            readings.append((run.losses(test), initial - kernel.mean(1), run.losses(train).mean()))
        progress(segment.end / flow.time)
    return _machine(learner, record_times(path), readings, kernel, torch.zeros_like(initial))


def _along_updates(
    learner: Learner, train: SampleSet, test: SampleSet, training: OptimiserSteps, progress: Progress
) -> KernelMachine:
    initial = learner.losses(test)
    readings = [(initial, initial, learner.losses(train).mean())]
    path = list(updates(learner, train, training))
    by_sample, by_decay = attribute(learner, path, train, test, training.nodes, progress)
    learner.move_to(path[-1].after)
    readings.append((learner.losses(test), initial + by_sample.sum(1) + by_decay, learner.losses(train).mean()))
    return _machine(learner, [0, training.steps], readings, -len(train) * by_sample, by_decay)


def _machine(
    learner: Learner, times: list[float], readings: list[tuple[Tensor, Tensor, Tensor]], kernel: Tensor, decay: Tensor
) -> KernelMachine:
    losses, predictions, train_loss = (torch.stack(series).cpu() for series in zip(*readings, strict=True))
    time_axis = torch.tensor(times, dtype=torch.float64)
    return KernelMachine(time_axis, losses, predictions, train_loss, kernel.cpu(), decay.cpu(), learner.state_dict())
