"""Search with a sampler of your own. This one tunes the learning rate on a grid that closes in on the best so far."""

import tempfile

import torch
from sklearn.datasets import load_digits
from torch import nn

from gene_nas import Sampler, SearchState, Task, run_search


class Zoom(Sampler):
    """Each generation tries a rate on either side of the best one, half as far from it as the last did."""

    generations = 3

    def propose(self, search: SearchState):
        centre = search.trials[0].params["log_lr"] if search.trials else -3
        distance = 1 / 2 ** len(search.rankings)
        return [{"log_lr": centre - distance}, {"log_lr": centre + distance}]


def build(trial, task):
    model = nn.Sequential(nn.Linear(task.input_shape[0], 32), nn.ReLU(), nn.Linear(32, task.outputs))
    return model, torch.optim.Adam(model.parameters(), 10 ** trial.suggest_float("log_lr", -5, -1))


if __name__ == "__main__":
    pixels, labels = load_digits(return_X_y=True)
    task = Task((pixels / 16, labels))
    with tempfile.TemporaryDirectory() as out:
        result = run_search(build, task, samples=6, sampler=Zoom(), steps=40, workers=1, out=out)
    for trial in sorted(result.trials, key=lambda trial: trial.index):
        accuracy = trial.value("validation_accuracy")
        print(f"generation {trial.generation}: log_lr {trial.params['log_lr']:5}, validation accuracy {accuracy:.0%}")
    print(f"best: generation {result.best.generation}")
