"""A NAS-Bench-201 cell in training as one compiled operation.

At the paper's batch size a cell's images do not fit the cache, so its time goes into passes over memory. Layer by
layer, an edge takes about twenty. Here it takes ten: only the nodes and the convolutions' outputs are stored.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from gene_nas.native.convolution import MOST_CHANNEL_PAIRS, as_kernel, mirrored
from gene_nas.native.library import LANES, accepts, empty_images, is_available, run
from gene_nas.native.sums import Kind, Term, total
from search_spaces.nb201.cell import KERNEL_SIZES, OUTPUT_NODE, POOL, Edge
from search_spaces.nb201.network import CellBlock

_FEWEST_INPUTS = 2**14  # below which the calls from Python cost more than the passes


class _Unit(NamedTuple):
    """What the backward pass needs of an edge with a convolution, whose output before BatchNorm is `z`."""

    x: Tensor
    weight: Tensor
    z: Tensor
    statistics: Tensor
    scale: Tensor


def cells_of(model: nn.Module) -> list[CellBlock]:
    """Return the cells that may be compiled: those with a convolution or a pooling on the way to their output."""
    cells = (module for module in model.modules() if type(module) is CellBlock)
    return [cell for cell in cells if any(edge.operation in (*KERNEL_SIZES, POOL) for edge in _edges(cell))]


@contextmanager
def compiling(cells: Sequence[CellBlock]) -> Iterator[None]:
    """Have these cells take the compiled operation, wherever it gives what their layers would."""
    for cell in cells:
        vars(cell)["forward"] = partial(_forward, cell)
    try:
        yield
    finally:
        for cell in cells:
            del vars(cell)["forward"]


def _edges(cell: CellBlock) -> list[Edge]:
    return [edge for edges in cell.incoming.values() for edge in edges]


def _forward(cell: CellBlock, x: Tensor) -> Tensor:
    edges = _edges(cell)
    units: dict[Edge, Any] = {edge: cell.units[edge.name] for edge in edges if edge.operation in KERNEL_SIZES}
    parameters = [each for unit in units.values() for each in (unit.conv.weight, unit.norm.weight, unit.norm.bias)]
    fits = accepts(x, *parameters) and _has_suitable_size(x)
    if fits and all(_is_as_built(unit, x.shape[1]) for unit in units.values()) and is_available():
        return _Cell.apply(x, edges, {edge: unit.norm for edge, unit in units.items()}, *parameters)
    return CellBlock.forward(cell, x)


def _has_suitable_size(x: Tensor) -> bool:
    channels = x.shape[1]
    return x.numel() >= _FEWEST_INPUTS and channels % LANES == 0 and channels**2 <= MOST_CHANNEL_PAIRS


def _is_as_built(unit: Any, channels: int) -> bool:
    """Whether a unit is in training mode, as wide as its input, and has no hook that expects its layers to run."""
    hooks = (
        layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
        for layer in unit.modules()
    )
    norm = unit.norm
    is_usual = type(norm) is nn.BatchNorm2d and norm.training and norm.track_running_stats and norm.momentum
    return bool(is_usual) and norm.num_features == channels and not any(hooks)


class _Cell(torch.autograd.Function):
    """The edges come in the order of their targets, and each unit's weight, scale and shift in the order of theirs."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, edges: list[Edge], norms: dict[Edge, Any], *parameters: Tensor) -> Tensor:
        nodes, units, waiting = {0: x}, [], iter(parameters)
        for node in sorted({end for edge in edges for end in (edge.source, edge.target)} - {0}):
            terms = []
            for edge in (edge for edge in edges if edge.target == node):
                if edge in norms:
                    weight, scale, shift = next(waiting), next(waiting), next(waiting)
                    unit = _convolve(nodes[edge.source], weight, scale, norms[edge])
                    terms.append(Term(Kind.NORMALISED, unit.z, unit.statistics, scale, shift))
                    units.append(unit)
                else:
                    terms.append(Term(Kind.POOLED if edge.operation == POOL else Kind.PLAIN, nodes[edge.source]))
            nodes[node] = total(terms) if terms else torch.zeros_like(x)
        ctx.edges = edges
        ctx.save_for_backward(*(tensor for unit in units for tensor in unit))
        return nodes[OUTPUT_NODE]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        convolutions = [edge for edge in ctx.edges if edge.operation in KERNEL_SIZES]
        saved = iter(ctx.saved_tensors)
        units = {edge: _Unit(*(next(saved) for _ in _Unit._fields)) for edge in convolutions}
        to_nodes = {OUTPUT_NODE: gradient.contiguous(memory_format=torch.channels_last)}
        to_parameters = {}
        for node in sorted({edge.source for edge in ctx.edges}, reverse=True):
            leaving = [edge for edge in ctx.edges if edge.source == node]
            terms = [
                Term(Kind.POOLED_BACK if edge.operation == POOL else Kind.PLAIN, to_nodes[edge.target])
                for edge in leaving
                if edge not in units
            ]
            if terms:
                to_nodes[node] = total(terms)
            for edge in (edge for edge in leaving if edge in units):
                so_far = to_nodes.pop(node, None)
                is_shared = any(so_far is other for other in to_nodes.values())  # as a lone skip's is
                dx = empty_images(gradient, *gradient.shape) if so_far is None or is_shared else so_far
                to_parameters[edge] = _differentiate(units[edge], to_nodes[edge.target], so_far, dx)
                to_nodes[node] = dx
        return to_nodes.get(0), None, None, *(each for edge in convolutions for each in to_parameters[edge])


def _sizes(x: Tensor, kernel: Tensor) -> tuple[int, ...]:
    samples, channels, height, width = x.shape
    return samples, kernel.shape[-1], height, width, channels


def _convolve(x: Tensor, weight: Tensor, scale: Tensor, norm: Any) -> _Unit:
    """Take a unit as far as BatchNorm's statistics, and move the running ones."""
    kernel, z, statistics = as_kernel(weight), empty_images(x, *x.shape), x.new_empty(2, x.shape[1])
    arrays = x, kernel, z, statistics, norm.running_mean, norm.running_var
    run("unit_forward", arrays, *_sizes(x, kernel), *kernel.stride(), norm.eps, norm.momentum)
    norm.num_batches_tracked.add_(1)
    return _Unit(x, weight, z, statistics, scale)


def _differentiate(unit: _Unit, g: Tensor, other: Tensor | None, dx: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Write the gradient of a unit's input, plus `other`, to `dx`. Return those of its weight, scale and shift."""
    kernel = as_kernel(unit.weight)
    last_tap, strides = mirrored(kernel)
    dw, dscale, dshift = empty_images(g, *kernel.shape), torch.empty_like(unit.scale), torch.empty_like(unit.scale)
    arrays = unit.x, last_tap, unit.z, unit.statistics, unit.scale, g, other, dx, dw, dscale, dshift
    run("unit_backward", arrays, *_sizes(g, kernel), *strides)
    return dw.view(unit.weight.shape), dscale, dshift
