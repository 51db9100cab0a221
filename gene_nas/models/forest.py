"""Boosted trees as a torch module, so that they are saved, exported and averaged as a network is."""

import json

import torch
from torch import Tensor, nn

from search_spaces import Choices, ChoiceSpace, Space, TaskShape

DEPTH = 6
MOST_ROUNDS = 400
_FORKS = 2**DEPTH - 1
_LEAVES = 2**DEPTH


class Forest(nn.Module):
    """A sum of complete binary trees on a matrix of inputs. It gives logits, or one number.

    Each round has a tree for each class, but only one for two classes or a number. Node 0 is a tree's root, and a row
    goes from node n to 2n + 2 if its input `feature[n]` is above `threshold[n]`, and else to 2n + 1.

    >>> stump = Forest(rounds=1, outputs=1)
    >>> stump.leaf[0, 32:] = 5
    >>> stump(torch.tensor([[-1.0], [1.0]])).tolist()
    [[0.0], [5.0]]
    """

    feature: Tensor

    def __init__(self, rounds: int, outputs: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.outputs = outputs
        self.trees_per_round = trees_per_round(outputs)
        trees = rounds * self.trees_per_round
        self.register_buffer("feature", torch.zeros(trees, _FORKS, dtype=torch.int64))
        self.threshold = nn.Parameter(torch.zeros(trees, _FORKS), requires_grad=False)
        self.leaf = nn.Parameter(torch.zeros(trees, _LEAVES), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(outputs), requires_grad=False)

    def forward(self, inputs: Tensor) -> Tensor:
        nodes = self.feature.new_zeros(inputs.shape[0], len(self.feature))
        for _ in range(DEPTH):
            values = inputs.gather(1, _at(self.feature, nodes))
            nodes = 2 * nodes + 1 + (values > _at(self.threshold, nodes))
        leaves = _at(self.leaf, nodes - _FORKS)
        sums = leaves.unflatten(1, (self.rounds, self.trees_per_round)).sum(1)
        if self.outputs == 2:
            sums = torch.cat([torch.zeros_like(sums), sums], 1)
        return sums + self.bias


def forests(shape: TaskShape) -> Space:
    """Return the space that builds unfitted forests for a task, from the strings that `forest_arch` gives."""
    return ChoiceSpace(_forest, shape)


def forest_arch(rounds: int) -> str:
    """Return the candidate's string for a forest of so many rounds."""
    return json.dumps({"rounds": rounds})


def _forest(trial: Choices, task: TaskShape) -> Forest:
    """Its forks are random, since trees that all take one path are timed as faster than fitted ones."""
    forest = Forest(trial.suggest_int("rounds", 1, MOST_ROUNDS), task.outputs)
    forest.feature.random_(task.input_shape[0])
    forest.threshold.normal_()
    forest.leaf.normal_()
    return forest


def trees_per_round(outputs: int) -> int:
    """Return how many trees a round of boosting adds: one for each class, or one for two classes or a number."""
    return outputs if outputs > 2 else 1


def _at(table: Tensor, nodes: Tensor) -> Tensor:
    """Look up, in a table of trees by nodes, the node that each row has reached in each tree."""
    return table.T.gather(0, nodes)
