"""Inner products of per-sample gradients, between two sets of samples."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gene_nas.errors import UserError, require_positive
from gene_nas.gradients.batch_objective import BatchObjective
from gene_nas.gradients.chunks import spans
from gene_nas.gradients.driver import SampleGradients
from gene_nas.gradients.factors import FACTORS, Factors, Sides, as_tensor, formed_products, left_products
from gene_nas.gradients.isolation import SamplesAlone, measuring, scratch_buffers
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.per_sample import Pair, PerSample, SampleSet, checked_samples, require_finite_result
from gene_nas.gradients.samples import Samples, apply, call, count, take, tensors
from gene_nas.gradients.unformed import widened

_MEMORY_GB = 2.0
_TILES_IN_MEMORY = 3  # at least, one of which is in passing
_LARGEST_CPU_TILE = 256  # a block of the kernel then stays in the cache
_LARGEST_GPU_TILE = 4096
_PRODUCT_ENTRIES = 2**22  # of one matrix over pairs of positions


def loss_tangent_kernel(
    model: nn.Module,
    samples: Pair,
    others: Pair | None = None,
    *,
    loss_fn: LossFn | None = None,
    memory_gb: float = _MEMORY_GB,
) -> Tensor:
    """Compute K_ij = <grad loss(samples_i), grad loss(others_j)>, with the gradients of `gradient_moments`.

    Args:
        model: Any model. It is left as it was.
        samples: A pair (inputs, targets), which is one batch of the loss.
        others: Another such pair. The default is `samples`.
        loss_fn: `loss_fn(outputs, targets)` for a batch. The default is cross-entropy.
        memory_gb: Gradients beyond this are computed again rather than held.

    Returns:
        The kernel, with a row for each of `samples` and a column for each of `others`.

    Raises:
        UserError: If the samples do not fit the loss, or if a NaN among them reaches the kernel.

    >>> samples = torch.tensor([[1.0, 0.0], [2.0, 1.0]]), torch.zeros(2)
    >>> loss_tangent_kernel(nn.Linear(2, 1, bias=False), samples, loss_fn=lambda outputs, targets: outputs.sum())
    tensor([[1., 2.],
            [2., 5.]])
    """
    rows = checked_samples(model, samples, "samples")
    columns = None if others is None else checked_samples(model, others, "others")

    def gradients(batch: SampleSet) -> SampleGradients:
        return BatchObjective(model, batch.inputs, batch.targets, loss_fn).gradients()

    with measuring(model, tensors(rows.inputs)[0].device):
        kernel = TangentKernel(gradients, memory_gb)(rows, columns)
    require_finite_result(kernel, rows, columns)
    return kernel


def neural_tangent_kernel(
    model: nn.Module, inputs: Samples, others: Samples | None = None, *, memory_gb: float = _MEMORY_GB
) -> Tensor:
    """Compute Theta_ijcd = <grad f_c(inputs_i), grad f_d(others_j)>, over the model's flattened outputs c and d.

    Args:
        model: Any model that returns one tensor. It is left as it was.
        inputs: Inputs as `gradient_moments` takes them.
        others: Other inputs. The default is `inputs`.
        memory_gb: Gradients beyond this are computed again rather than held.

    Returns:
        The kernel with shape (i, j, c, d), or (i, j) for a model with one output.

    Raises:
        UserError: If the model returns anything else, or if a NaN among the inputs reaches the kernel.

    >>> neural_tangent_kernel(nn.Linear(2, 3), torch.ones(5, 2), torch.ones(4, 2)).shape
    torch.Size([5, 4, 3, 3])
    """
    sets = [checked_samples(model, (x, x), "inputs").inputs for x in (inputs, others) if x is not None]
    per_sample = PerSample(model, _chosen_output)
    with measuring(model, per_sample.zero.device):
        indices = [torch.arange(_output_count(model, x), device=per_sample.zero.device) for x in sets]
        kernel = TangentKernel(per_sample.gradients, memory_gb)(*map(_each_output, sets, indices))
    require_finite_result(kernel, *(SampleSet(x, ()) for x in sets))
    if len(indices[0]) == len(indices[-1]) == 1:
        return kernel
    return kernel.unflatten(1, (-1, len(indices[-1]))).unflatten(0, (-1, len(indices[0]))).transpose(1, 2)


def _output_count(model: nn.Module, inputs: Samples) -> int:
    with scratch_buffers(model), torch.no_grad(), SamplesAlone(1):
        outputs = call(model, apply(torch.clone, take(inputs, slice(1))))
    if not isinstance(outputs, Tensor):
        raise UserError(f"the model returned a {type(outputs).__name__}: wrap it so that it returns one tensor")
    return outputs.numel()


def _each_output(inputs: Samples, indices: Tensor) -> SampleSet:
    """A sample for each input and output, whose target is the output's index."""
    return SampleSet(apply(lambda x: x.repeat_interleave(len(indices), 0), inputs), indices.repeat(count(inputs)))


def _chosen_output(outputs: Tensor, index: Tensor) -> Tensor:
    return outputs.flatten().gather(0, index)


class _Gram(NamedTuple):
    first: Tensor
    second: Tensor
    product: Tensor


class TangentKernel:
    """The loss tangent kernel at the model's present weights. For use inside `measuring`.

    The products of a first layer's inputs do not change in training, and are often most of the work. With
    `remember`, they are kept between calls.
    """

    def __init__(
        self,
        gradients: Callable[[SampleSet], SampleGradients],
        memory_gb: float = _MEMORY_GB,
        *,
        remember: bool = False,
    ) -> None:
        require_positive("memory_gb", memory_gb)
        self._gradients, self._bytes, self._remember = gradients, memory_gb * 1e9, remember
        self._data: dict[Hashable, Tensor] = {}
        self._grams: dict[Hashable, _Gram] = {}
        self._sample_bytes: dict[Hashable, int] = {}

    def __call__(self, samples: SampleSet, others: SampleSet | None = None) -> Tensor:
        if others is not None and len(others) < len(samples):
            return self(others, samples).T  # hold the smaller set
        symmetric = others is None
        columns = self._gradients(samples if others is None else others)  # first: a sample or two can check no plan
        rows = columns if symmetric else self._gradients(samples)
        row_spans, column_spans = self._spans(rows), self._spans(columns)
        zero = widened(next(iter(rows.objective.parameters.values())).new_zeros(()))
        kernel = zero.new_empty(len(rows), len(columns))
        room = max(1, self._room(rows) // row_spans[0].stop - 1)
        for first in range(0, len(row_spans), room):
            held = {
                i: self._factors(rows[row_spans[i]], ("row", i))
                for i in range(first, min(first + room, len(row_spans)))
            }
            for j in range(first if symmetric else 0, len(column_spans)):
                across = column_spans[j]
                passing = held[j] if symmetric and j in held else self._factors(columns[across], ("column", j))
                for i in [i for i in held if i <= j or not symmetric]:
                    block = zero
                    for name in [name for name in held[i] if name in passing]:
                        block = self._products(held[i][name], passing[name], (name, i, j)).add_(block)
                    kernel[row_spans[i], across] = block
                    if symmetric and i < j:
                        kernel.T[row_spans[i], across] = block
            held.clear()
        return kernel

    def _room(self, gradients: SampleGradients) -> int:
        """How many samples' gradients fit in the memory."""
        key = tuple(tensor.shape[1:] for tensor in tensors(gradients.inputs)), gradients.plan
        if key not in self._sample_bytes:
            self._sample_bytes[key] = 1 + sum(factors.nbytes for factors in gradients[:1].reduce(FACTORS).values())
        return int(self._bytes / self._sample_bytes[key])

    def _spans(self, gradients: SampleGradients) -> list[slice]:
        largest = _LARGEST_CPU_TILE if gradients.objective.device.type == "cpu" else _LARGEST_GPU_TILE
        return spans(len(gradients), max(1, min(self._room(gradients) // _TILES_IN_MEMORY, largest)))

    def _factors(self, tile: SampleGradients, place: Hashable) -> dict[str, Factors]:
        """The tile's gradients. Data that a layer also read here in the last call is that call's own tensor."""
        by_name = tile.reduce(FACTORS)
        for name, factors in by_name.items():
            if self._remember and isinstance(factors, Sides) and factors.reads_data:
                known = self._data.get((name, place))
                if known is None or not torch.equal(known, factors.right):
                    known = self._data[name, place] = factors.right
                by_name[name] = factors._replace(right=known)
        return by_name

    def _products(self, a: Factors, b: Factors, key: Hashable) -> Tensor:
        if not (isinstance(a, Sides) and isinstance(b, Sides)):
            return formed_products(as_tensor(a), as_tensor(b))
        positions, (size, other_positions) = a.left.shape[1], b.left.shape[:2]
        if positions == other_positions == 1:
            gram = self._grams.get(key)
            if gram is None or gram.first is not a.right or gram.second is not b.right:
                gram = _Gram(a.right, b.right, a.right[:, 0] @ b.right[:, 0].T)
            if self._remember and a.reads_data:
                self._grams[key] = gram
            return gram.product * left_products(a.left[:, 0], b.left[:, 0])
        parts = []
        for span in spans(len(a.left), max(1, _PRODUCT_ENTRIES // (positions * size * other_positions))):
            pairs = a.right[span].flatten(0, 1) @ b.right.flatten(0, 1).T
            pairs.mul_(left_products(a.left[span].flatten(0, 1), b.left.flatten(0, 1)))
            parts.append(pairs.view(-1, positions, size, other_positions).sum(1).sum(2))
        return torch.cat(parts)
