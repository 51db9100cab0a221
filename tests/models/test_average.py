import numpy as np
import pytest
import scipy
import torch
from torch import nn

from gene_nas.models.average import Average
from gene_nas.tasks.interface import Interface
from search_spaces import TaskShape

WEIGHTS = [3, 1, 4]


def averaged(outputs, gives, scale=1.0):
    """Return the outputs of three linear members in float64, and those of their average."""
    torch.manual_seed(0)
    members = [nn.Linear(5, outputs) for _ in WEIGHTS]
    inputs = scale * torch.randn(7, 5)
    average = Average(members, WEIGHTS, Interface(shape=TaskShape((5,), outputs), gives=gives))
    with torch.no_grad():
        return np.array([each(inputs).double().numpy() for each in members]), average(inputs).double().numpy()


@pytest.mark.parametrize("scale", [1, 1000])
@pytest.mark.parametrize(
    ("outputs", "gives", "meaning"),
    [
        (3, "logits", lambda x: scipy.special.softmax(x, -1)),
        (1, "logits", scipy.special.expit),
        (2, "numbers", np.array),
    ],
)
def test_the_average_is_the_weighted_mean_of_probabilities_or_numbers(outputs, gives, meaning, scale):
    members, average = averaged(outputs, gives, scale)
    assert np.isfinite(average).all()
    np.testing.assert_allclose(meaning(average), np.average(meaning(members), 0, WEIGHTS), 1e-4, 1e-5 * scale)


def test_a_member_that_changes_its_input_does_not_change_the_next_ones():
    average = Average(
        [nn.ReLU(inplace=True), nn.Identity()], [1, 1], Interface(shape=TaskShape((1,), 1), gives="numbers")
    )
    assert average(torch.tensor([[-2.0]])).item() == -1
