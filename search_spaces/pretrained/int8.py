"""Linear layers in int8: rounded weights in torch, and products of integers in the exported ONNX file."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WEIGHT_LEVELS = 63  # with 127, a pair of products can overflow the 16 bits in which processors without VNNI add them
_INPUT_LEVELS = 127
_INPUT_ZERO = 128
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


def use_int8(model: nn.Module) -> None:
    """Turn a model's linear layers into `Int8Linear`. Their weights keep their names."""
    for layer in model.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Int8Linear
