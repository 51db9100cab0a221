"""Stepping out of `vmap`: to work on all samples' tensors at once, or to run a piece on one after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gene_nas.gradients.isolation import gradients_alone
from gene_nas.gradients.passes import graph_leaves
from gene_nas.gradients.samples import apply, refilled, tensors
from gene_nas.gradients.tape import Tape


def outside_vmap(function: Callable[[Any, list[bool]], Any], sample: Tensor, values: Any) -> Any:
    """Call `function(values, varies)`, with the samples as a first dimension of each tensor that varies with them.

    `varies` has a bool for each tensor in `values`. Every tensor that `function` returns has the samples first.
    `sample` is any tensor that varies.
    """
    results = []

    def flat(given: list[Tensor], varies: list[bool]) -> tuple[Tensor, ...]:
        results.append(function(refilled(values, given), varies))
        return tuple(tensors(results[0]))

    outputs = _Outside.apply(flat, sample, *tensors(values))
    return refilled(results.pop(), outputs)


class _Outside(torch.autograd.Function):
    """The way out of `vmap`. Only its `vmap` rule runs, and autograd records that as it would any other code."""

    @staticmethod
    def forward(*_: Any) -> None:
        raise NotImplementedError

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        raise NotImplementedError

    @staticmethod
    def vmap(info: Any, in_dims: tuple, function: Callable, sample: Tensor, *given: Tensor) -> tuple[tuple, tuple]:
        _, sample_dim, *dims = in_dims
        if sample_dim is None:
            raise NotImplementedError("inside a vmap of the model's own")
        stacked = [t if dim in (None, 0) else t.movedim(dim, 0) for t, dim in zip(given, dims, strict=True)]
        outputs = function(stacked, [dim is not None for dim in dims])
        return outputs, (0,) * len(outputs)


class _SampleGraph(NamedTuple):
    """One sample's own graph."""

    inputs: list[Tensor]
    outputs: list[Tensor]


def looped(tape: Tape, function: Callable[[Any], Any], values: Any, varies: list[bool]) -> tuple[Any, list[Tensor]]:
    """The stacked results of `function` on each sample's `values`, and the parameters that it used."""
    given = tensors(values)
    stacked = [tensor for tensor, own in zip(given, varies, strict=True) if own]
    runs, results = [], []
    for i in range(tape.size):
        inputs = [tensor[i].detach().requires_grad_(tensor.requires_grad) for tensor in stacked]
        copies = (tensor.clone() for tensor in inputs)  # the function may work in place
        results.append(
            function(refilled(values, [next(copies) if v else t for t, v in zip(given, varies, strict=True)]))
        )
        runs.append(_SampleGraph(inputs, tensors(results[-1])))
    first, *others = (apply(lambda tensor: tensor.shape, result) for result in results)
    if any(other != first for other in others):
        raise NotImplementedError("the samples' results differ in more than their tensors' values")
    leaves = graph_leaves([output for run in runs for output in run.outputs])
    parameters = [leaf for leaf in leaves if tape.owns(leaf)]
    outputs = _Stacked.apply(runs, parameters, *stacked, *map(tape.copies, parameters))
    return refilled(results[0], outputs), parameters


class _Stacked(torch.autograd.Function):
    """Joins the samples' own graphs to that of the stacked inputs and of the parameters' copies."""

    @staticmethod
    def forward(ctx: Any, runs: list[_SampleGraph], parameters: list[Tensor], *_: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.runs, ctx.parameters = runs, parameters
        return tuple(torch.stack(each) for each in zip(*(run.outputs for run in runs), strict=True))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        wanted = [k for k, needed in enumerate(ctx.needs_input_grad[2:]) if needed]
        found: list[Tensor | None] = [None] * len(ctx.needs_input_grad[2:])
        for i, run in enumerate(ctx.runs):
            pairs = [
                (y, g[i]) for y, g in zip(run.outputs, gradients, strict=True) if g is not None and y.requires_grad
            ]
            if not pairs:
                continue
            outputs, output_gradients = zip(*pairs, strict=True)
            leaves = [*run.inputs, *ctx.parameters]
            own = gradients_alone(outputs, [leaves[k] for k in wanted], output_gradients)
            for k, gradient in zip(wanted, own, strict=True):
                if gradient is not None:
                    if (rows := found[k]) is None:
                        rows = found[k] = leaves[k].new_zeros(len(ctx.runs), *gradient.shape)
                    rows[i] = gradient.to_dense()
        return None, None, *found
