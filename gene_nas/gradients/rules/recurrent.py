"""RNN, GRU and LSTM, unrolled. Each weight is a linear map whose positions are the time steps.

Inputs and states have the samples in front of the dimensions that torch gives them.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gene_nas.gradients.rules.linear import linear, positions
from gene_nas.gradients.tape import Tape
from gene_nas.gradients.unformed import OuterProducts

State = tuple[Tensor, ...]
Step = Callable[[Tensor, Tensor, State], State]


def tanh_step(from_input: Tensor, from_state: Tensor, state: State) -> State:
    return ((from_input + from_state).tanh(),)


def relu_step(from_input: Tensor, from_state: Tensor, state: State) -> State:
    return ((from_input + from_state).relu(),)


def gru_step(from_input: Tensor, from_state: Tensor, state: State) -> State:
    widths = [2 * state[0].shape[-1], state[0].shape[-1]]
    (gates, new), (state_gates, state_new) = from_input.split(widths, -1), from_state.split(widths, -1)
    reset, keep = (gates + state_gates).sigmoid().chunk(2, -1)
    return (torch.lerp(torch.addcmul(new, reset, state_new).tanh(), state[0], keep),)


def lstm_step(from_input: Tensor, from_state: Tensor, state: State) -> State:
    write, keep, new, read = (from_input + from_state).chunk(4, -1)
    memory = torch.addcmul(keep.sigmoid() * state[1], write.sigmoid(), new.contiguous().tanh())
    return read.sigmoid() * memory.tanh(), memory


def cell(
    step: Step,
    tape: Tape,
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor | State:
    """The rule of a recurrent cell, which takes one `step`."""
    state = (hx,) if isinstance(hx, Tensor) else tuple(hx)
    state = step(_linear(tape, input, w_ih, b_ih), _linear(tape, state[0], w_hh, b_hh), state)
    return state[0] if isinstance(hx, Tensor) else state


def recurrent(
    step: Step,
    tape: Tape,
    input: Tensor,
    hx: Tensor | Sequence[Tensor],
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> State | None:
    """The rule of a stack of recurrent layers, each of which takes a `step` for every position."""
    initial = (hx,) if isinstance(hx, Tensor) else tuple(hx)
    directions, each = 1 + bidirectional, 4 if has_biases else 2
    if not isinstance(has_biases, bool) or len(params) != num_layers * directions * each:  # packed, or projected
        return None
    x, final = input.transpose(1, 2) if batch_first else input, []
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            k = layer * directions + direction
            state, weights = tuple(part[:, k] for part in initial), params[k * each : (k + 1) * each]
            output, state = _unrolled(step, tape, x.flip(1) if direction else x, state, *weights)
            outputs.append(output.flip(1) if direction else output)
            final.append(state)
        x = torch.cat(outputs, -1)
    return x.transpose(1, 2) if batch_first else x, *(torch.stack(parts, 1) for parts in zip(*final, strict=True))


def _unrolled(
    step: Step,
    tape: Tape,
    x: Tensor,
    state: State,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, State]:
    from_input = _linear(tape, x, w_ih, b_ih)
    # Zeros that are added at each step collect the gradients of all steps. By then `previous` has been filled.
    previous: list[Tensor] = []
    zeros = x.new_zeros(()).expand_as(from_input)
    zeros = tape.tap(zeros, x, w_hh, lambda g, _: OuterProducts(positions(g), positions(torch.stack(previous, 1))))
    zeros = tape.tap(zeros, x, b_hh, lambda g, _: positions(g).sum(1))
    weight, bias, outputs = tape.detached(w_hh), tape.detached(b_hh), []
    for now, zero in zip(from_input.unbind(1), zeros.unbind(1), strict=True):
        previous.append(state[0].detach())
        state = step(now, F.linear(state[0], weight, bias) + zero, state)
        outputs.append(state[0])
    return torch.stack(outputs, 1), state


def _linear(tape: Tape, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    output = linear(tape, x, weight, bias)
    assert output is not None  # torch's layers have checked the shapes
    return output
