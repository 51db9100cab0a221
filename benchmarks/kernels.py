"""`loss_tangent_kernel` against per-sample gradients from `vmap` and their Gram matrix."""

import copy
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, grad, replace_all_batch_norm_modules_, vmap

from benchmarks import moments
from benchmarks.bench import Bench, Table
from benchmarks.timing import Work, race
from gene_nas.bound_experiment.setup import WideNetwork, logistic_loss
from gene_nas.gradients.losses import LossFn
from gene_nas.gradients.per_sample import Pair
from gene_nas.theory import loss_tangent_kernel

Kernel = Callable[[Pair], Tensor]

_OURS = "loss_tangent_kernel"
_PIXELS = 784
_CHECKED_SAMPLES = 4
_VMAP_CHUNK = 20


def ours(model: nn.Module, loss_fn: LossFn | None) -> Kernel:
    return partial(loss_tangent_kernel, model, loss_fn=loss_fn)


def vmap_and_gram(model: nn.Module, loss_fn: LossFn | None, chunk_size: int | None = None) -> Kernel:
    model = replace_all_batch_norm_modules_(copy.deepcopy(model))
    weights = {name: parameter.detach() for name, parameter in model.named_parameters()}

    def loss(weights: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return (loss_fn or F.cross_entropy)(functional_call(model, weights, x[None]), y[None])

    gradients = partial(vmap(grad(loss), in_dims=(None, 0, 0), chunk_size=chunk_size), weights)
    return lambda samples: sum(g.flatten(1) @ g.flatten(1).T for g in gradients(*samples).values())


_METHODS = {"vmap": vmap_and_gram, "vmap in chunks": partial(vmap_and_gram, chunk_size=_VMAP_CHUNK), _OURS: ours}


def _problem(arch: str | None, count: int, device: str, dtype: torch.dtype) -> tuple[nn.Module, LossFn | None, Pair]:
    """A cell's textbook network, or with no cell the paper's two-layer one."""
    if arch is None:
        inputs, labels = torch.rand(count, _PIXELS).to(device, dtype), torch.randn(count).sign().to(device, dtype)
        return WideNetwork(_PIXELS).to(device, dtype), logistic_loss, (inputs, labels)
    inputs, labels = moments.samples(count, device)
    return moments.network(arch, False, device).to(dtype), None, (inputs.to(dtype), labels)


def _contestant(name: str, arch: str | None, count: int, device: str) -> Work:
    model, loss_fn, (inputs, targets) = _problem(arch, count, device, torch.float32)
    kernel = _METHODS[name](model, loss_fn)
    kernel((inputs[:_CHECKED_SAMPLES], targets[:_CHECKED_SAMPLES]))
    return partial(kernel, (inputs, targets))


def kernels(bench: Bench) -> Iterator[Table]:
    cases: list[tuple[str, str | None, int]] = [("two layers", None, 1000)]
    cases += [(f"{name} cell", arch, 200) for name, arch in bench.cells.items()]
    rows = []
    for title, arch, full_count in cases:
        model, loss_fn, samples = _problem(arch, _CHECKED_SAMPLES, bench.device, torch.float64)
        torch.testing.assert_close(ours(model, loss_fn)(samples), vmap_and_gram(model, loss_fn)(samples))
        count = _CHECKED_SAMPLES if bench.quick else full_count
        contestants = {name: partial(_contestant, name, arch, count, bench.device) for name in _METHODS}
        timings = race(contestants, bench.device, rounds=1 if bench.quick else 5, seconds=15)
        fastest_other = min(timing.seconds for name, timing in timings.items() if name != _OURS)
        speed_up = f"{fastest_other / timings[_OURS].seconds:.1f}x"
        rows.append([title, f"{count:,}", *(timings[name] for name in _METHODS), speed_up])
    yield Table("The loss tangent kernel", ["network", "samples", *_METHODS, "fastest vmap / ours"], rows)
