"""Layers in int8: rounded values in torch, and products of integers in the exported ONNX file."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

_WEIGHT_LEVELS = 63  # with 127, a pair of products can overflow the 16 bits in which processors without VNNI add them
_INPUT_LEVELS = 127
_INPUT_ZERO = 128
_BYTE = 255
_SMALLEST_SCALE = 1e-12


class Int8Linear(nn.Linear):
    """A linear layer whose weights are rounded when its training ends, with a scale for each output.

    The ONNX file also rounds the inputs, with a scale for each token, so that no sample affects another.
    """

    export_tolerance = 0.2  # of the largest output: torch does not round the inputs

    @torch.no_grad()
    def after_training(self) -> None:
        levels, scales = self._rounded()
        self.weight.copy_(levels * scales[:, None])

    def _rounded(self) -> tuple[Tensor, Tensor]:
        scales = self.weight.abs().amax(1).clamp_min(_SMALLEST_SCALE) / _WEIGHT_LEVELS
        return (self.weight / scales[:, None]).round(), scales

    def forward(self, input: Tensor) -> Tensor:
        if not torch.jit.is_tracing():
            return F.linear(input, self.weight, self.bias)
        levels, scales = self._rounded()
        # By way of NumPy they enter the file as constants, and the weights in float32 stay out of it.
        levels = torch.from_numpy(levels.detach().numpy().T.astype("int8", order="C"))
        scales = torch.from_numpy(scales.detach().numpy() / _INPUT_LEVELS)
        largest = input.abs().amax(-1, keepdim=True) + _SMALLEST_SCALE
        output = _IntegerProduct.apply(input / largest, levels, scales) * largest
        return output if self.bias is None else output + self.bias


class _IntegerProduct(torch.autograd.Function):
    """The product of inputs from -1 to 1 with integer weights, in the form that ONNX Runtime fuses to one operation."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, levels: Tensor, scales: Tensor) -> Tensor:
        return (inputs * _INPUT_LEVELS).round() @ levels.to(inputs.dtype) * scales

    @staticmethod
    def symbolic(graph: Any, inputs: Any, levels: Any, scales: Any) -> Any:
        step = graph.op("Constant", value_t=torch.tensor(1 / _INPUT_LEVELS))
        zero = graph.op("Constant", value_t=torch.tensor(_INPUT_ZERO, dtype=torch.uint8))
        sums = graph.op("MatMulInteger", graph.op("QuantizeLinear", inputs, step, zero), levels, zero)
        return graph.op("Mul", graph.op("Cast", sums, to_i=torch.onnx.TensorProtoDataType.FLOAT), scales)


class Int8Conv2d(nn.Conv2d):
    """A convolution that rounds its inputs and its outputs, and when its training ends also its weights.

    ONNX Runtime is quick only if the steps of that rounding are fixed, so `calibrate` sets them from some samples.
    """

    export_tolerance = 0.2  # a value that is rounded the other way changes all that follow
    steps: Tensor  # of the inputs and of the outputs
    zeros: Tensor  # the bytes that stand for 0 in them
    is_calibrating = False

    @torch.no_grad()
    def after_training(self) -> None:
        self.weight.copy_(self._rounded_weight())

    def _rounded_weight(self) -> Tensor:
        scales = self.weight.detach().abs().amax((1, 2, 3)).clamp_min(_SMALLEST_SCALE) / _WEIGHT_LEVELS
        if torch.jit.is_tracing():
            scales = torch.from_numpy(scales.numpy())
        zeros = torch.zeros(self.out_channels, dtype=torch.int32, device=scales.device)
        return torch.fake_quantize_per_channel_affine(self.weight, scales, zeros, 0, -_INPUT_ZERO, _INPUT_LEVELS)

    def _rounded(self, values: Tensor, side: int) -> Tensor:
        step = self.steps[side]
        zero = self.zeros[side]
        if torch.jit.is_tracing():  # `torch.export` does not know this operation
            return torch.fake_quantize_per_tensor_affine(values, step, zero, 0, _BYTE)
        levels = ((values / step).round() + zero).clamp(0, _BYTE)
        return values + ((levels - zero) * step - values).detach()  # the gradient passes straight through

    def _cover(self, values: Tensor, side: int) -> None:
        if values.min() < 0:
            self.zeros[side] = _INPUT_ZERO
        self.steps[side] = self.steps[side].maximum(values.abs().max() / (_BYTE - self.zeros[side]))

    def forward(self, input: Tensor) -> Tensor:
        if self.is_calibrating:
            output = super().forward(input)
            self._cover(input, 0)
            self._cover(output, 1)
            return output
        weight = self._rounded_weight() if torch.jit.is_tracing() else self.weight
        return self._rounded(self._conv_forward(self._rounded(input, 0), weight, self.bias), 1)


def use_int8(blocks: nn.Module) -> None:
    """Turn the linear layers into `Int8Linear`, and each convolution with its BatchNorm into one `Int8Conv2d`."""
    for layer in list(blocks.modules()):
        if type(layer) is nn.Linear:
            layer.__class__ = Int8Linear
        for (_, first), (name, second) in pairwise(list(layer.named_children())):
            if type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d:
                _absorb(first, second)
                layer.add_module(name, nn.Identity())


def _absorb(convolution: nn.Conv2d, norm: Any) -> None:
    convolution.weight, convolution.bias = fuse_conv_bn_weights(
        convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    convolution.register_buffer("steps", torch.full((2,), _SMALLEST_SCALE))
    convolution.register_buffer("zeros", torch.zeros(2, dtype=torch.int32))
    convolution.__class__ = Int8Conv2d


@torch.no_grad()
def calibrate(encoder: nn.Module, *inputs: Tensor) -> None:
    """Widen the steps of an encoder's convolutions in int8, if it has any, until they cover these samples."""
    layers = [layer for layer in encoder.modules() if isinstance(layer, Int8Conv2d)]
    for layer in layers:
        layer.is_calibrating = True
    if layers:
        encoder(*inputs)
    for layer in layers:
        layer.is_calibrating = False
