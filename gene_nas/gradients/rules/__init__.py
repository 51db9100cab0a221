"""One rule per operation.

A rule takes the tape and the operation's own arguments. It returns what the operation gives each sample alone,
or None where it is not known to be right; the parameters of such a call then take a slower path.

`RULES` serve a pass of the whole batch, whose tensors have the samples as their batch dimension. `STACKED_RULES` serve
a pass under `vmap`, whose tensors have the samples in front of all the dimensions of a batch of one.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.rules.attention import attention
from gene_nas.gradients.rules.convolution import convolution
from gene_nas.gradients.rules.linear import addmm, embedding, linear
from gene_nas.gradients.rules.normalisation import batch_norm, group_norm, layer_norm, rms_norm
from gene_nas.gradients.rules.pooling import avg_pool2d
from gene_nas.gradients.rules.recurrent import cell, gru_step, lstm_step, recurrent, relu_step, tanh_step

_WITH_PARAMETERS: dict[Callable, Callable[..., Tensor | None]] = {
    F.linear: linear,
    F.conv1d: partial(convolution, F.conv1d),
    F.conv2d: partial(convolution, F.conv2d),
    F.conv3d: partial(convolution, F.conv3d),
    F.batch_norm: batch_norm,
    F.group_norm: group_norm,
    F.layer_norm: layer_norm,
    F.rms_norm: rms_norm,
    F.embedding: embedding,
}
RULES = _WITH_PARAMETERS | {F.avg_pool2d: avg_pool2d}


class StackedRule:
    """A rule under `vmap`. The `stacked` arguments get a leading dimension of samples, which share all the others."""

    def __init__(self, rule: Callable, *stacked: str, one_row: bool = False) -> None:
        self.rule, self.stacked, self.one_row = rule, stacked, one_row
        self.signature = inspect.signature(partial(rule, None))

    def __call__(self, tape: Any, arguments: dict[str, Any]) -> Any:
        if not self.one_row:
            return self.rule(tape, **arguments)
        input = arguments["input"]  # a rule of the whole batch, which is right where each sample is one row of it
        output = self.rule(tape, **arguments | {"input": input.squeeze(1)}) if input.shape[1] == 1 else None
        return None if output is None else output[:, None]


_RECURRENT: dict[Callable, tuple[Callable, Callable]] = {
    tanh_step: (torch.rnn_tanh, torch.rnn_tanh_cell),
    relu_step: (torch.rnn_relu, torch.rnn_relu_cell),
    gru_step: (torch.gru, torch.gru_cell),
    lstm_step: (torch.lstm, torch.lstm_cell),
}

STACKED_RULES: dict[Callable, StackedRule] = {
    **{func: StackedRule(rule, "input", one_row=True) for func, rule in _WITH_PARAMETERS.items()},
    **{func: StackedRule(RULES[func], "input") for func in (F.linear, F.layer_norm, F.rms_norm, F.embedding)},
    **{func: StackedRule(partial(recurrent, step), "input", "hx") for step, (func, _) in _RECURRENT.items()},
    **{func: StackedRule(partial(cell, step), "input", "hx") for step, (_, func) in _RECURRENT.items()},
    torch.addmm: StackedRule(addmm, "mat1"),
    F.scaled_dot_product_attention: StackedRule(attention, "query", "key", "value", "attn_mask"),
}
