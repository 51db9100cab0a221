"""Choose a classifier of token ids. The class depends on the order of two words, which a bag of words cannot see."""

import tempfile

import torch
from torch import nn

from gene_nas import Task, run_search

VOCABULARY, LENGTH, NOT, GOOD = 30, 10, 0, 1


def reviews(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Make a stand-in for your tokenised texts: random words, with either "not good" or "good not" among them."""
    tokens, labels = torch.randint(2, VOCABULARY, (count, LENGTH)), torch.randint(2, (count,))
    rows, places = torch.arange(count), torch.randint(LENGTH - 1, (count,))
    tokens[rows, places + labels], tokens[rows, places + 1 - labels] = NOT, GOOD
    return tokens, labels


class Classifier(nn.Module):
    """Embeds the tokens, reads `window` of them at a time, and keeps the strongest response of each filter."""

    def __init__(self, width: int, window: int, classes: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.filters, self.head = nn.Conv1d(width, width, window), nn.Linear(width, classes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.head(self.filters(self.embedding(tokens).mT).relu().amax(2))


def build(trial, task):
    return Classifier(trial.suggest_categorical("width", [8, 16]), trial.suggest_int("window", 1, 2), task.outputs)


if __name__ == "__main__":
    torch.manual_seed(0)
    task = Task(
        reviews(1000),
        validation=reviews(300),
        optimizer=lambda parameters: torch.optim.AdamW(parameters, 1e-2),
        class_names=["negative", "positive"],
    )
    with tempfile.TemporaryDirectory() as out:
        result = run_search(build, task, samples=4, steps=100, workers=1, out=out)
    for trial in result:
        print(f"{trial.arch:27} validation accuracy {trial.value('validation_accuracy'):.0%}")
