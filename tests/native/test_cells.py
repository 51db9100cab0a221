"""The compiled cell against its layers in float64."""

import copy
import random

import pytest
import torch

from gene_nas.native.cells import cells_of, compiling
from gene_nas.native.library import LANES
from search_spaces.nb201.cell import CONV_1X1, CONV_3X3, OPERATIONS, Cell
from search_spaces.nb201.network import CellBlock, LiteralCellBlock


def block(operations, channels=LANES):
    cell = CellBlock(Cell(tuple(operations)), channels)
    for name, parameter in cell.named_parameters():
        if "norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    return cell


def images(*shape):
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


def results(cell, x, g):
    x = x.clone().requires_grad_()
    with compiling(cells_of(cell)):
        y = cell(x)
    y.backward(g)
    gradients = {name: each.grad for name, each in [("x", x), *cell.named_parameters()]}
    return {"y": y, **{name: each for name, each in gradients.items() if each is not None}}


@pytest.mark.parametrize("seed", range(60))
def test_a_cell_and_its_gradients_agree_with_the_literal_one(calls, seed):
    draw, channels = random.Random(seed), LANES * (1 + seed % 3)
    operations = [*draw.choices(OPERATIONS, k=5), draw.choice(OPERATIONS[2:])]
    cell, literal = block(operations, channels), LiteralCellBlock(Cell(tuple(operations)), channels).double()
    literal.load_state_dict(cell.state_dict())
    shape = draw.choice([2, 3, 9]), channels, draw.choice([1, 4, 7, 18]), draw.choice([3, 8, 17])
    x, g = images(*shape), images(*shape)
    given = g.clone()

    found, expected = results(cell, x, g), results(literal, x.double(), g.double())

    assert "sum_terms" in calls and "convolve" not in calls and torch.equal(g, given)
    for name, true in expected.items():
        assert (found.get(name, 0) - true).abs().max() <= 2e-3 * max(1, true.abs().max()), name
    for name in (edge.name for edges in cell.incoming.values() for edge in edges if edge.name in cell.units):
        states = (each.units[name].state_dict() for each in (cell, literal))
        torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5, check_dtype=False)


CHANGES = {
    "frozen": lambda unit: unit.norm.eval(),
    "cumulative": lambda unit: setattr(unit.norm, "momentum", None),
    "watched": lambda unit: unit.conv.register_forward_hook(lambda layer, inputs, output: output + 1),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_changed_cell_runs_its_layers(calls, change):
    cell, x = block([CONV_3X3, CONV_1X1] * 3), images(2, LANES, 4, 4)
    change(cell.units["0_1"])
    expected = copy.deepcopy(cell)(x)
    with compiling(cells_of(cell)):
        assert torch.equal(cell(x), expected)
    assert not calls and "forward" not in vars(cell)


def test_a_nan_is_not_hidden(calls):
    cell, x = block([CONV_1X1] * 6), images(2, LANES, 4, 4)
    x[0, 0, 0, 0] = torch.nan
    with compiling(cells_of(cell)):
        assert cell(x).isnan().all()
    assert "unit_forward" in calls
