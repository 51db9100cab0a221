"""The default search and training on photos and on text, against frozen networks with a logistic regression.

Run with `python -m benchmarks.backbones DATA`. It measures what `--results` lacks, and prints the table.
It downloads the default backbones. DATA holds:

- `photos/flowers.npz` and `photos/clothing.npz`, with the JPEG files' bytes in `jpeg`, their starts in `offsets`, and
  `label`, `classes` and `test`.
- `banking77/data.npz`, with word numbers in `x_train` and `x_test`, `y_train`, `y_test`, `vocabulary` and `classes`.

A stored result with no `wall_s` ran with one worker on a busy machine, which refuses some candidates that would fit.
"""

import argparse
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

import gene_nas
from gene_nas.models.conversion import Examples
from gene_nas.models.latency import milliseconds
from gene_nas.models.onnx_graph import convert, named_arrays, open_session
from gene_nas.tasks.images.folder import load_folder
from gene_nas.tasks.tables.text import tokenized
from search_spaces import Pretrained
from search_spaces.pretrained.backbone import read_backbone
from search_spaces.pretrained.building import cut_encoder

MOBILENET, _, DINOV2 = Pretrained.default_backbones["images"]
(MINILM,) = Pretrained.default_backbones["text"]

_PHOTO_SETS = ("clothing", "flowers")
_TEXTS_PER_CLASS = 20
_RIVAL_PENALTY = 0.03  # scikit-learn's C, on standardised features
_TIMINGS = 10

TimedFile = tuple[bytes, dict[str, np.ndarray]]  # an ONNX file, and the inputs of one sample


class Rival(NamedTuple):
    """A frozen network. Text has no resolution, and a depth of None is the whole network."""

    backbone: str
    resolution: int | None = None
    depth: int | None = None


class Case(NamedTuple):
    """A search under `share` of the latency of `reference`, or under no limit."""

    rival: Rival | None
    reference: Rival | None = None
    share: float = 1
    photos: int | None = 1000


CASES = {
    "at-most-T": Case(Rival(MOBILENET, 160), Rival(MOBILENET, 160)),
    "text": Case(Rival(MINILM, depth=2), Rival(MINILM), 1 / 3, photos=None),
    "at-most-half-T": Case(Rival(MOBILENET, 96), Rival(MOBILENET, 160), 1 / 2),
    "200-photos": Case(None, photos=200),
    "no-limit": Case(Rival(DINOV2, 112)),
}


class Frozen(nn.Module):
    """A rival's usual features: the mean of its last map or of its tokens, or a vision transformer's class token."""

    def __init__(self, rival: Rival) -> None:
        super().__init__()
        self.backbone = read_backbone(rival.backbone, None)
        self.encoder = cut_encoder(self.backbone, [rival.depth or self.backbone.blocks], None, has_weights=True)

    def forward(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        last = self.encoder.block_outputs(inputs, mask)[-1]
        if mask is not None:
            return (last * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return last.mean((2, 3)) if last.ndim == 4 else F.layer_norm(last[:, 0], [int(last.shape[-1])])


def write_photos(file: Path, folder: Path, count: int) -> None:
    """Write the first training photos and all test photos, with a folder for each class."""
    data = dict(np.load(file))
    rows = {"train": np.flatnonzero(~data["test"])[:count], "test": np.flatnonzero(data["test"])}
    for split, places in rows.items():
        for place in places:
            path = folder / split / str(data["classes"][data["label"][place]]) / f"{place}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data["jpeg"][data["offsets"][place] : data["offsets"][place + 1]].tobytes())


def write_texts(file: Path, folder: Path) -> None:
    """Write some texts of each class and all test texts. The numbers 0 and 1 are padding and unknown words."""
    data = dict(np.load(file))
    folder.mkdir(parents=True)
    for split in ("train", "test"):
        texts = [" ".join(data["vocabulary"][row[row > 1]]) for row in data[f"x_{split}"]]
        frame = pd.DataFrame({"text": texts, "intent": data["classes"][data[f"y_{split}"]]})
        if split == "train":
            frame = frame.groupby("intent").sample(_TEXTS_PER_CLASS, random_state=0)
        frame.to_csv(folder / f"{split}.csv", index=False)


def labelled(network: Frozen, rival: Rival, folder: Path, split: str) -> tuple[list[Any], Callable, np.ndarray]:
    """Return a split's samples, what makes some of them the rival's inputs, and their classes."""
    backbone = network.backbone
    if backbone.tokenizer:
        frame = pd.read_csv(folder / f"{split}.csv", keep_default_na=False).sort_values(
            "text", key=lambda t: t.str.len()
        )
        return (
            list(frame["text"]),
            lambda texts: (*tokenized(texts, backbone.tokenizer).values(),),
            frame["intent"].values,
        )

    def prepared(images: list[np.ndarray]) -> tuple[Tensor]:
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255
        pixels = F.interpolate(pixels, rival.resolution, mode="bilinear")
        return (
            (pixels - torch.tensor(backbone.mean)[:, None, None]) / torch.tensor(backbone.deviation)[:, None, None],
        )

    images = load_folder(folder / split, None)
    return list(images.images), prepared, np.array(images.class_names)[images.labels]


@torch.no_grad()
def rival_accuracy(rival: Rival, folder: Path) -> float:
    network = Frozen(rival)
    sets = []
    for split in ("train", "test"):
        samples, prepared, classes = labelled(network, rival, folder, split)
        features = [network(*prepared(samples[start : start + 16])) for start in range(0, len(samples), 16)]
        sets.append((torch.cat(features).numpy(), list(classes)))
    head = make_pipeline(StandardScaler(), LogisticRegression(C=_RIVAL_PENALTY, max_iter=500))
    return 100 * head.fit(*sets[0]).score(*sets[1])


def median_text(texts: Iterable[str], tokens: Callable[[str], Tensor]) -> str:
    """Return a text with the median number of tokens, for which a search's limit holds."""
    by_length = sorted(texts, key=lambda text: tokens(text).numel())
    return by_length[len(by_length) // 2]


def rival_file(rival: Rival, folder: Path) -> TimedFile:
    """Return the bare network's ONNX file, with no preparation and no head, and the inputs of a median sample."""
    network = Frozen(rival)
    samples, prepared, _ = labelled(network, rival, folder, "train")
    sample = samples[0] if rival.resolution else median_text(samples, lambda text: prepared([text])[0])
    inputs = prepared([sample] * 2)
    examples = Examples(inputs, free_length=rival.resolution is None)
    return convert(network, examples), named_arrays(examples.batch(1))


def latencies_ms(*files: TimedFile) -> list[float]:
    """Time the files by turns, so that a machine whose speed drifts is alike for all."""
    runs = [partial(open_session(graph).run, None, inputs) for graph, inputs in files]
    return np.min([[milliseconds(run) for run in runs] for _ in range(_TIMINGS)], axis=0).tolist()


def winner_file(trained: Any, folder: Path, work: Path) -> TimedFile:
    graph = gene_nas.export_model(trained, work / "model.onnx").path.read_bytes()
    model = trained.model
    if not hasattr(model, "encode"):
        return graph, {"input": np.random.rand(1, *model.input_shape).astype(np.float32)}
    texts = pd.read_csv(folder / "train.csv", keep_default_na=False)["text"]
    return graph, named_arrays(model.encode(median_text(texts, lambda text: model.encode(text)["input_ids"])))


def onnx_accuracy(graph: bytes, model: Any, folder: Path) -> float:
    """Test a text model's exported file, which in int8 rounds more than torch does."""
    test = pd.read_csv(folder / "test.csv", keep_default_na=False)
    session = open_session(graph)
    numbers = [session.run(None, named_arrays(model.encode(text)))[0].argmax() for text in test["text"]]
    return 100 * float(np.mean(np.array(model.class_names)[numbers] == test["intent"]))


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def measure(case: Case, folder: Path, seed: int, work: Path, workers: int | None) -> dict[str, Any]:
    """Search and train with the defaults, from an empty cache of features."""
    shutil.rmtree(work, ignore_errors=True)
    os.environ["GENE_NAS_CACHE"] = str(work / "cache")
    flags: dict[str, Any] = {"dataset": folder}
    if case.photos is None:
        flags = {"dataset": folder / "train.csv", "target": "intent", "test": folder / "test.csv"}
    reference = case.reference and rival_file(case.reference, folder)
    limit = reference and case.share * latencies_ms(reference)[0]
    started = time.monotonic()
    before = cpu_seconds()
    result = gene_nas.run_search(**flags, max_latency_ms=limit, seed=seed, workers=workers, out=work / "run")
    searched = cpu_seconds()
    trained = gene_nas.train_model(result.path, seed=seed, threads=workers, out=work / "model")
    baselines = trained.result["baselines"]
    figures = {
        "accuracy": trained.result["accuracy"],
        "baseline": next((100 * each["value"] for name, each in baselines.items() if name.startswith("frozen")), None),
        "limit_ms": limit,
        "search_cpu_s": searched - before,
        "train_cpu_s": cpu_seconds() - searched,
        "wall_s": time.monotonic() - started,
        "winner": result.best.arch,
    }
    shutil.rmtree(work / "cache")
    if reference:
        winner = winner_file(trained, folder, work)
        figures["winner_ms"], reference_ms = latencies_ms(winner, reference)
        figures["share_of_limit"] = figures["winner_ms"] / (case.share * reference_ms)
        if case.photos is None:
            figures["onnx_accuracy"] = onnx_accuracy(winner[0], trained.model, folder)
    return figures


def unpacked(data: Path, out: Path, dataset: str, photos: int | None) -> Path:
    folder = out / "data" / f"{dataset}-{photos or _TEXTS_PER_CLASS}"
    if not folder.exists():
        partial_folder = folder.with_suffix(f".{os.getpid()}")
        if photos:
            write_photos(data / "photos" / f"{dataset}.npz", partial_folder, photos)
        else:
            write_texts(data / dataset / "data.npz", partial_folder)
        partial_folder.rename(folder)
    return folder


def remembered(file: Path, compute: Callable[[], Any]) -> Any:
    if not file.exists():
        file.write_text(json.dumps(compute(), indent=1) + "\n")
    return json.loads(file.read_text())


def row(name: str, folder: Path, seed: int, work: Path, workers: int | None) -> dict[str, Any]:
    case = CASES[name]
    file = work.with_name(f"{name}-{folder.name}.rival")
    rival = case.rival and remembered(file, partial(rival_accuracy, case.rival, folder))
    return {
        "case": name,
        "data": folder.name,
        "seed": seed,
        "rival": rival,
        **measure(case, folder, seed, work, workers),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/backbones"), help="for the data, runs and models")
    parser.add_argument("--results", type=Path, default=Path("results/backbones"), help="for each run's figures")
    parser.add_argument("--cases", nargs="*", choices=list(CASES), default=list(CASES))
    parser.add_argument("--photos", nargs="+", choices=_PHOTO_SETS, default=_PHOTO_SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--workers", type=int, help="also the threads of the training [default: all cores]")
    arguments = parser.parse_args()
    out = arguments.out
    results = arguments.results
    results.mkdir(parents=True, exist_ok=True)
    for seed, name in product(arguments.seeds, arguments.cases):
        case = CASES[name]
        for dataset in arguments.photos if case.photos else ["banking77"]:
            folder = unpacked(arguments.data, out, dataset, case.photos)
            work = out / f"{name}-{dataset}-seed{seed}"
            measured = partial(row, name, folder, seed, work, arguments.workers)
            print(remembered(results / f"{work.name}.json", measured), flush=True)
    rows = pd.DataFrame(json.loads(file.read_text()) for file in sorted(results.glob("*.json")))
    groups = rows.drop(columns=["winner", "seed"]).groupby(["case", "data"])
    print(groups.mean().assign(seeds=groups.size()).round(2).to_string())


if __name__ == "__main__":
    main()
