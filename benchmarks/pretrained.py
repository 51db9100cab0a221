"""Models that other people wrote, against batches of one and against a plain pass.

Run with `python -m benchmarks.pretrained`. It needs `transformers`, and downloads the weights from Hugging Face.
"""

import argparse
import copy
import statistics
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from sklearn.datasets import load_sample_images
from torch import Tensor, nn

from benchmarks.bench import Table
from benchmarks.timing import timed
from gene_nas import gradient_moments
from gene_nas.devices import describe, resolve_device
from gene_nas.gradients import gradient_paths
from gene_nas.gradients.samples import apply, call, count, take

_TOKENS = 64
_FLOAT64_AGREEMENT = 1e-7


class Problem(NamedTuple):
    model: nn.Module
    inputs: Any
    targets: Tensor
    loss_fn: Callable[[Any, Tensor], Tensor] = lambda outputs, targets: F.cross_entropy(outputs.logits, targets)

    def first(self, size: int, dtype: torch.dtype) -> "Problem":
        inputs = apply(lambda t: t.to(dtype) if t.is_floating_point() else t, take(self.inputs, slice(size)))
        return Problem(copy.deepcopy(self.model).to(dtype), inputs, self.targets[:size], self.loss_fn)


def image_classifier(name: str, size: int) -> Problem:
    """On 224 x 224 crops of scikit-learn's two photographs, with random labels."""
    from transformers import AutoModelForImageClassification

    photos = [torch.tensor(photo).permute(2, 0, 1) / 127.5 - 1 for photo in load_sample_images().images]
    corners = torch.randint(200, (size, 2)).tolist()
    crops = torch.stack([photos[i % 2][:, y : y + 224, x : x + 224] for i, (y, x) in enumerate(corners)])
    return Problem(AutoModelForImageClassification.from_pretrained(name), crops, torch.randint(1000, (size,)))


def text_classifier(name: str, size: int) -> Problem:
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(name)
    return Problem(model, _passages(name, size), torch.randint(2, (size,)))


def language_model(name: str, size: int) -> Problem:
    from transformers import AutoModelForCausalLM

    def next_token(outputs: Any, targets: Tensor) -> Tensor:
        return F.cross_entropy(outputs.logits.flatten(0, 1), targets.flatten())

    inputs = _passages(name, size)
    following = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)[:, 1:]
    targets = F.pad(following, (0, 1), value=-100)
    return Problem(AutoModelForCausalLM.from_pretrained(name), inputs, targets, next_token)


def _passages(name: str, size: int) -> Any:
    """Of the project's licence. Some are padded and some are not."""
    from transformers import AutoTokenizer

    tokenizer, words = AutoTokenizer.from_pretrained(name), (Path(__file__).parents[1] / "LICENSE").read_text().split()
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    texts = [" ".join(words[3 * i % 100 :][: 20 + 17 * i % 45]) for i in range(size)]
    return tokenizer(texts, padding="max_length", truncation=True, max_length=_TOKENS, return_tensors="pt")


class _Sequence(nn.Module):
    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.table, self.body, self.head = nn.Embedding(10_000, 256), body, nn.Linear(256, 10)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.body(self.table(tokens).transpose(0, 1))
        return self.head((hidden[0] if isinstance(hidden, tuple) else hidden).mean(0))


def sequence_model(make_body: Callable[[], nn.Module], size: int) -> Problem:
    """One of torch's own layers, untrained and sequence-first, on random tokens."""
    tokens, targets = torch.randint(10_000, (size, _TOKENS)), torch.randint(10, (size,))
    return Problem(_Sequence(make_body()), tokens, targets, F.cross_entropy)


def _encoder() -> nn.Module:
    return nn.Sequential(*(nn.TransformerEncoderLayer(256, 4, 1024) for _ in range(4)))


_PRETRAINED = {
    "microsoft/resnet-50": image_classifier,
    "google/vit-base-patch16-224": image_classifier,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": text_classifier,
    "distilbert/distilgpt2": language_model,
}
PROBLEMS = {
    **{name: partial(load, name) for name, load in _PRETRAINED.items()},
    "nn.TransformerEncoderLayer": partial(sequence_model, _encoder),
    "nn.LSTM": partial(sequence_model, partial(nn.LSTM, 256, 256, 2)),
}


def without_dropout(model: nn.Module) -> nn.Module:
    """Evaluation mode, but for BatchNorm: the function whose gradients are defined, reached by other means."""
    for module in model.eval().modules():
        module.training = isinstance(module, nn.BatchNorm2d)
    return model


def batches_of_one(problem: Problem) -> Tensor:
    """|mean_i g_i|^2, and then each |g_i|^2."""
    model, inputs, targets, loss_fn = problem
    parameters, squares = list(model.parameters()), []
    totals = [torch.zeros_like(parameter) for parameter in parameters]
    for i in range(count(inputs)):
        x, y = take((inputs, targets), slice(i, i + 1))
        gradients = torch.autograd.grad(loss_fn(call(model, x), y), parameters, materialize_grads=True)
        squares.append(sum(gradient.square().sum() for gradient in gradients))
        for total, gradient in zip(totals, gradients, strict=True):
            total += gradient
    return torch.stack([sum(total.square().sum() for total in totals) / len(squares) ** 2, *squares])


def plain_pass(problem: Problem) -> None:
    model, inputs, targets, loss_fn = problem
    torch.autograd.grad(loss_fn(call(model, inputs), targets), list(model.parameters()), allow_unused=True)


def errors(problem: Problem, size: int) -> list[str]:
    """The largest relative errors against batches of one in float64. The last is float32's own rounding."""

    def ours(dtype: torch.dtype) -> Tensor:
        moments = gradient_moments(*problem.first(size, dtype))
        return torch.tensor([moments.mean_grad_sq, *moments.sample_grad_sq.tolist()], dtype=torch.float64)

    def loop(dtype: torch.dtype) -> Tensor:
        own = problem.first(size, dtype)
        return batches_of_one(own._replace(model=without_dropout(own.model))).double()

    expected, results = loop(torch.float64), (ours(torch.float64), ours(torch.float32), loop(torch.float32))
    found = [(values / expected - 1).abs().max().item() for values in results]
    if not found[0] < _FLOAT64_AGREEMENT:
        raise SystemExit(f"the moments differ from those of batches of one by {found[0]:.1e}")
    return [f"{error:.0e}" for error in found]


def costs(problem: Problem, rounds: int) -> list[str]:
    """Medians of rounds taken in turns. No contestant pays for dropout."""
    plain = problem._replace(model=without_dropout(copy.deepcopy(problem.model)))
    once = timed(partial(gradient_paths, *problem))
    works = partial(plain_pass, plain), partial(gradient_moments, *problem), partial(batches_of_one, plain)
    times = [[timed(work) for work in works] for _ in range(rounds)]
    base, ours, loop = map(statistics.median, zip(*times, strict=True))
    return [f"{base:.2f} s", f"{ours / base:.2f}x", f"{loop / base:.2f}x", f"{once:.1f} s"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pretrained", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"part of any of {', '.join(PROBLEMS)}")
    parser.add_argument("--only", choices=["errors", "costs"])
    parser.add_argument("--samples", type=int, default=16, help="in a timed pass")
    parser.add_argument("--checked", type=int, default=6, help="samples that are compared with batches of one")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    names = [name for name in PROBLEMS if any(part in name for part in options.names or [""])]
    if not names:
        parser.error(f"choose from {', '.join(PROBLEMS)}")
    torch.set_num_threads(1)
    print(f"# {describe(resolve_device('cpu'), 1).name}, one thread, torch {torch.__version__}\n", flush=True)
    checked, costed = [], []
    for name in names:
        torch.manual_seed(0)
        problem = PROBLEMS[name](max(options.samples, options.checked))
        if options.only != "costs":
            paths = Counter(gradient_paths(*problem).values()).most_common()
            checked.append([name, ", ".join(f"{n} {path}" for path, n in paths), *errors(problem, options.checked)])
        if options.only != "errors":
            costed.append([name, *costs(problem.first(options.samples, torch.float32), options.rounds)])
    if checked:
        header = ["model", "parameter tensors", "float64", "float32", "batches of one in float32"]
        print(Table(f"Errors on {options.checked} samples", header, checked))
    if costed:
        header = ["model", "plain pass", "gradient_moments", "batches of one", "plan, once"]
        print(Table(f"Costs on {options.samples} samples", header, costed))


if __name__ == "__main__":
    main()
