"""Running someone's model for a measurement, and leaving no trace on it."""

import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

from gene_nas.devices import backend_of, sound_numerics
from gene_nas.errors import UnmeasurableError
from gene_nas.gradients.statistics import by_name, layer_of, noted_statistics
from gene_nas.gradients.weights import hooks_as_masks, restoring_weights

_DROPOUTS = {
    *(F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout),
    *(torch.dropout, torch.feature_dropout, torch.alpha_dropout, torch.feature_alpha_dropout),
}
_SDPA_DROPOUT_POSITION = 4
# Out of a function mode's reach: fused kernels, and layers that activation checkpointing runs again.
_DROPOUT_RATES = {nn.RNNBase: "dropout", nn.MultiheadAttention: "dropout", nn.modules.dropout._DropoutNd: "p"}


def default_generator(device: torch.device) -> torch.Generator:
    """The generator that random operations on this device draw from."""
    return backend_of(device).generator(device)


@contextmanager
def restoring_generators(device: torch.device) -> Iterator[None]:
    """Put back the random state of Python, NumPy and torch, which dropout or an augmentation may draw from."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    states = {generator: generator.get_state() for generator in (torch.default_generator, default_generator(device))}
    try:
        yield
    finally:
        for generator, state in states.items():
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def saved_tensor_hooks() -> Any:
    """The innermost hooks on saved tensors. Activation checkpointing installs its own."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def frozen_layers(model: nn.Module) -> list[nn.Module] | None:
    """The layers that the user keeps in evaluation mode. None after `model.eval()`, which hides them."""
    modules = list(model.modules())
    frozen = [module for module in modules if not module.training]
    return frozen if len(frozen) < len(modules) else None


def _norms_with_frozen_weights(model: nn.Module) -> list[nn.Module]:
    norms = (module for module in model.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm))
    return [norm for norm in norms if norm.affine and not any(p.requires_grad for p in norm.parameters())]


def leave_evaluation(model: nn.Module, frozen: Collection[nn.Module] | None = None) -> None:
    """Switch to training mode, except for `frozen`: by default, the BatchNorm layers whose weights are frozen."""
    model.train()
    for module in _norms_with_frozen_weights(model) if frozen is None else frozen:
        module.training = False


@contextmanager
def measuring(model: nn.Module, device: torch.device, frozen: Collection[nn.Module] | None = None) -> Iterator[None]:
    """Run the model in training mode and in its own precision, and put back its weights, modes and random state.

    Modes stay as the user set them, unless the whole model is in evaluation mode. Then only `frozen` stay in it:
    by default, the BatchNorm layers whose weights are frozen.
    """
    modes = {module: module.training for module in model.modules()}
    evaluating = not any(modes.values())
    rates = [
        (module, name, getattr(module, name))
        for module in modes
        for kind, name in _DROPOUT_RATES.items()
        if isinstance(module, kind)
    ]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        if evaluating:
            leave_evaluation(model, frozen)
        for module, name, _ in rates:
            setattr(module, name, 0.0)
        with (
            restoring_generators(device),
            sound_numerics(device),
            torch.inference_mode(False),
            restoring_weights(model.parameters()),
            hooks_as_masks(model),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
            # The compiler would trace the rules too. Importing it takes seconds, and until then nothing is compiled.
            torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext(),
        ):
            generator = default_generator(device)
            before = generator.get_state()
            yield
            numpy_drew = not all(map(np.array_equal, np.random.get_state(), numpy_state))
            if numpy_drew or random.getstate() != python_state or not torch.equal(generator.get_state(), before):
                warnings.warn("the model draws random numbers, so its measured gradients are random", stacklevel=1)
    finally:
        for module, name, rate in rates:
            setattr(module, name, rate)
        if evaluating:
            model.train(False)  # a layer may do more than set its flag, as LoRA's merge does
        for each, training in modes.items():
            if each.training != training:
                each.training = training


@contextmanager
def scratch_buffers(model: nn.Module) -> Iterator[None]:
    """Let one pass write to copies of the buffers. The originals stay untouched, so a pending backward still works."""
    originals = [
        (module._buffers, name, buffer)
        for module in model.modules()
        for name, buffer in module._buffers.items()
        if buffer is not None
    ]
    try:
        for buffers, name, buffer in originals:
            buffers[name] = buffer.clone()
        yield
    finally:
        for buffers, name, buffer in originals:
            buffers[name] = buffer


@contextmanager
def scratch_attributes(model: nn.Module) -> Iterator[None]:
    """Undo what is assigned to the modules' plain attributes."""
    originals = [(vars(module), dict(vars(module))) for module in model.modules()]
    try:
        yield
    finally:
        for attributes, original in originals:
            attributes.clear()
            attributes.update(original)


class WithoutDropout(TorchFunctionMode):
    """Makes the loss a function of the weights and the data alone."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func in _DROPOUTS:
            return args[0]
        if func is F.scaled_dot_product_attention:
            if len(args) > _SDPA_DROPOUT_POSITION:
                args = (*args[:_SDPA_DROPOUT_POSITION], 0.0, *args[_SDPA_DROPOUT_POSITION + 1 :])
            else:
                kwargs = kwargs | {"dropout_p": 0.0}
        return self.call(func, args, kwargs)

    def call(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        return func(*args, **kwargs)


class WithoutBatchStatistics(TorchFunctionMode):
    """Makes BatchNorm treat a sample alike in any batch: it uses its running statistics, or none."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is F.batch_norm:
            return args[0] if args[1] is None else func(*args, **kwargs | {"training": False})
        return func(*args, **kwargs)


class SamplesAlone(WithoutDropout):
    """The mode of a pass over `size` samples that each count as a batch of one.

    BatchNorm is the exception if they are `together` as one batch, or if the statistics of their batch were noted.
    A lone sample has no statistics where BatchNorm sees one value per channel, so there it uses the running ones.
    """

    def __init__(self, size: int, together: bool = False) -> None:
        super().__init__()
        self.size, self._together = size, together
        self._statistics = noted_statistics.get()
        self._calls: Counter[Hashable] = Counter()  # of each BatchNorm layer

    def call(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        if func is not F.batch_norm or self._together:
            return self.apply(func, args, kwargs)
        if self._statistics:
            args, kwargs = (), self._as_in_batch(by_name(args, kwargs))
        elif args[0].numel() == self.size * args[0].shape[1]:
            args, kwargs = (), by_name(args, kwargs) | {"training": False}
            if kwargs["running_mean"] is None:
                raise UnmeasurableError(
                    "a BatchNorm layer sees one value per channel and keeps no running statistics, "
                    "so a single sample has no gradient: build it with track_running_stats=True"
                )
        return self.apply(func, args, kwargs)

    def _as_in_batch(self, arguments: dict[str, Any]) -> dict[str, Any]:
        assert self._statistics
        layer = layer_of(arguments)
        if not (arguments["training"] and layer in self._statistics):  # it is frozen, or the batch did not reach it
            return arguments | {"training": arguments["running_mean"] is None}
        calls = self._statistics[layer]
        noted = calls[self._calls[layer] % len(calls)]
        self._calls[layer] += 1
        return noted.applied(arguments)

    def apply(self, func: Callable, args: tuple, kwargs: dict) -> Any:
        return func(*args, **kwargs)


def gradients_alone(outputs: Sequence[Tensor], leaves: Sequence[Tensor], output_gradients: Sequence[Tensor]) -> list:
    """Differentiate one sample's outputs, with no dropout in what activation checkpointing computes again.

    Given tensors, `grad` would hand itself to the mode, and run with the mode switched off. Given edges, it does not.
    """
    ends, starts = ([get_gradient_edge(tensor) for tensor in each] for each in (outputs, leaves))
    with SamplesAlone(1):
        return list(torch.autograd.grad(ends, starts, output_gradients, allow_unused=True))
