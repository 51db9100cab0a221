"""What `GeneCallback` adds to a fine-tuning, and how near its sparse defaults come to a dense U_sgd.

    python -m benchmarks.callbacks overhead banking77.npz
    python -m benchmarks.callbacks text-accuracy banking77.npz
    python -m benchmarks.callbacks accuracy

The first two need the `huggingface` extra and download their model. Their file holds texts as rows of word ids in
`x_train`, where 0 pads, their classes in `y_train`, and the words in `vocabulary`. The last needs `lightning`.
"""

import argparse
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_SEEDS = 3
_DENSE = {"gradient_samples": 128, "growth": 1.5}


def fine_tuning(file: Path, samples: int, epochs: int, callbacks: list[Any], folder: str) -> Any:
    """Return a Trainer that fine-tunes the pretrained model on some of the file's texts, in batches of 16."""
    import transformers

    transformers.set_seed(0)
    transformers.logging.set_verbosity_error()
    arrays, tokenizer = dict(np.load(file)), transformers.AutoTokenizer.from_pretrained(_MODEL)
    data = []
    for row in np.random.permutation(len(arrays["x_train"]))[:samples]:
        text = " ".join(arrays["vocabulary"][word] for word in arrays["x_train"][row] if word)
        data.append({**tokenizer(text.replace("<unk>", tokenizer.unk_token)), "label": int(arrays["y_train"][row])})
    classes = int(arrays["y_train"].max()) + 1
    model = transformers.AutoModelForSequenceClassification.from_pretrained(_MODEL, num_labels=classes)
    options = {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True, "per_device_train_batch_size": 16}
    args = transformers.TrainingArguments(folder, num_train_epochs=epochs, **options)
    return transformers.Trainer(model, args, train_dataset=data, processing_class=tokenizer, callbacks=callbacks)


def overhead(file: Path, samples: int, epochs: int) -> None:
    """Print, after each epoch, the CPU time spent in the callback as a share of all the rest of the training."""
    import transformers

    from gene_nas.integrations.huggingface import GeneCallback
    from gene_nas.integrations.steps import StepObserver, _HookedBackward

    callback = GeneCallback()
    spent: list[float] = []

    @contextmanager
    def timed(sign: int = 1) -> Iterator[None]:
        start = time.process_time()
        yield
        spent.append(sign * (time.process_time() - start))

    for name in dir(callback):
        if name.startswith("on_"):
            setattr(callback, name, timed()(getattr(callback, name)))
    StepObserver._report = timed()(StepObserver._report)

    class Progress(transformers.TrainerCallback):
        def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
            rest = time.process_time() - begun - sum(spent)
            print(f"{state.global_step} steps: {sum(spent):.1f} s beside {rest:.1f} s, {sum(spent) / rest:.1%} slower")

    with tempfile.TemporaryDirectory() as folder:
        trainer = fine_tuning(file, samples, epochs, [callback, Progress()], folder)
        # The observer's share of a backward pass is the whole of it, less the framework's own.
        _HookedBackward.__call__ = timed()(_HookedBackward.__call__)
        trainer.accelerator.backward = timed(-1)(trainer.accelerator.backward)
        begun = time.process_time()
        trainer.train()


def text_accuracy(file: Path) -> None:
    """Print U_sgd of a short fine-tuning under the defaults, over its value from more samples at more steps."""
    from gene_nas.integrations.huggingface import GeneCallback

    settings = [{}, {"gradient_samples": 32}, {"gradient_samples": 32, "growth": 1.5}, _DENSE]
    callbacks = [GeneCallback(prefix=f"{number}_", probe_size=128, **each) for number, each in enumerate(settings)]
    with tempfile.TemporaryDirectory() as folder:
        fine_tuning(file, 1024, 1, callbacks, folder).train()
    for options, callback in zip(settings, callbacks, strict=True):
        print(options or "defaults", f"{callback.score.u_sgd / callbacks[-1].score.u_sgd:.2f}")


def accuracy(settings: list[dict[str, Any]]) -> None:
    """Print U_sgd of a perceptron on 1,000 digits, over its value from the whole probe at every step."""
    import lightning

    from gene_nas.integrations.lightning import GeneCallback

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    pixels, labels = load_digits(return_X_y=True)
    data = TensorDataset(torch.tensor(pixels[:1000] / 16, dtype=torch.float32), torch.tensor(labels[:1000]))

    class Perceptron(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

        def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
            return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), lr=0.003)

    def u_sgd(seed: int, **options: Any) -> float:
        torch.manual_seed(seed)
        shuffled = TensorDataset(*data[torch.randperm(len(data))])  # so that each seed has another probe
        quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
        trainer = lightning.Trainer(
            max_epochs=10, accelerator="cpu", callbacks=[gene := GeneCallback(**options)], **quiet
        )
        trainer.fit(Perceptron(), DataLoader(shuffled, 32, shuffle=True))
        return gene.score.u_sgd

    exact = [u_sgd(seed, growth=1) for seed in range(_SEEDS)]
    for options in settings:
        print(options or "defaults", *(f"{u_sgd(seed, **options) / exact[seed]:.2f}" for seed in range(_SEEDS)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("accuracy")
    parts.add_parser("text-accuracy").add_argument("file", type=Path)
    timing = parts.add_parser("overhead")
    timing.add_argument("file", type=Path)
    timing.add_argument("--samples", type=int, default=2048)
    timing.add_argument("--epochs", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    if given.part == "overhead":
        overhead(given.file, given.samples, given.epochs)
    elif given.part == "text-accuracy":
        text_accuracy(given.file)
    else:
        accuracy([{}, {"gradient_samples": 16, "growth": 2}])


if __name__ == "__main__":
    main()
