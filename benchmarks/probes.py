"""What a probe costs in Adam's metric, and with a user's loss, as ratios within one run."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.bench import Bench, Table
from benchmarks.timing import Work, timed
from gene_nas import GeneTracker

_CLASSES, _WORDS, _VOCABULARY = 10, 1000, 30_000
_LEAST_ROUNDS, _LEAST_SECONDS = 9, 5


def _mlp(inputs: int, width: int) -> nn.Module:
    layers = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(width, _CLASSES))


def _cnn() -> nn.Module:
    def stage(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, 1, 1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.AvgPool2d(2))

    return nn.Sequential(stage(3, 16), stage(16, 32), stage(32, 64), nn.Flatten(), nn.Linear(1024, _CLASSES))


class _Transformer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        layers = (nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(2))
        self.body, self.head = nn.Sequential(nn.Embedding(_WORDS, width), *layers), nn.Linear(width, _CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.body(tokens).mean(1))


def _bag_of_words() -> nn.Module:
    return nn.Sequential(nn.Embedding(_VOCABULARY, 128), nn.AvgPool2d((32, 1)), nn.Flatten(), nn.Linear(128, _CLASSES))


_MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], Tensor]]] = {
    "MLP, 20-64-64-10": (partial(_mlp, 20, 64), lambda count: torch.randn(count, 20)),
    "MLP, 784-512-512-10": (partial(_mlp, 784, 512), lambda count: torch.randn(count, 784)),
    "MLP, 2048-2048-2048-10": (partial(_mlp, 2048, 2048), lambda count: torch.randn(count, 2048)),
    "Bag of 30,000 words, width 128": (_bag_of_words, lambda count: torch.randint(_VOCABULARY, (count, 32))),
    "CNN, three stages, 32 pixels": (_cnn, lambda count: torch.randn(count, 3, 32, 32)),
    "Transformer, width 64, 32 tokens": (partial(_Transformer, 64), lambda count: torch.randint(_WORDS, (count, 32))),
    "Transformer, width 256, 32 tokens": (partial(_Transformer, 256), lambda count: torch.randint(_WORDS, (count, 32))),
}


def _seconds(work: Work, device: str) -> float:
    """On a CPU, the process's own time, which other programs disturb least."""
    if device != "cpu":
        return timed(work)
    start = time.process_time()
    work()
    return time.process_time() - start


def _compared(base: Work, others: list[Work], bench: Bench) -> list[str]:
    """The median time of `base`, and the median ratio of each other to it. They take turns, after one to warm up."""
    works, (least_rounds, least_seconds) = (base, *others), (1, 0) if bench.quick else (_LEAST_ROUNDS, _LEAST_SECONDS)
    for work in works:
        work()
    rounds: list[list[float]] = []
    while len(rounds) < least_rounds or sum(map(sum, rounds)) < least_seconds:
        rounds.append([_seconds(work, bench.device) for work in works])
    ratios = (statistics.median(times[k + 1] / times[0] for times in rounds) for k in range(len(others)))
    return [f"{1000 * statistics.median(times[0] for times in rounds):.3g} ms", *(f"{ratio:.2f}x" for ratio in ratios)]


def _own_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(outputs, targets)


def probes(bench: Bench) -> Iterator[Table]:
    count, rows = 4 if bench.quick else 128, []
    for name, (build, draw) in _MODELS.items():
        model, inputs, targets = (each.to(bench.device) for each in (build(), draw(count), torch.arange(count) % 10))
        adam = torch.optim.AdamW(model.parameters())
        F.cross_entropy(model(inputs), targets).backward()
        adam.step()
        plain, *others = (
            partial(GeneTracker(model, inputs, targets, count, batch_norm="alone", **options).step, 0.001)
            for options in ({}, {"optimizer": adam}, {"loss_fn": _own_loss})
        )
        rows.append([name, *_compared(plain, others, bench)])
    yield Table(f"A probe of {count} samples", ["", "plain", "in Adam's metric", "with a loss_fn"], rows)
