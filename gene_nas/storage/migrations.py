"""How what older releases stored becomes what this one reads. No other code knows of older formats."""

import csv
from collections.abc import Iterator
from typing import Any, Literal

from gene_nas.metrics.intervals import wilson_interval

Fields = dict[str, Any]
ImageReader = Literal["standard", "format-1"]  # which of `image_readers.py` gives the pixels of a stored digest

_FAILURES = {"diverged": "diverged", "its worker died": "worker_died", "it ran past": "timeout"}
# What version 1 measured wrongly on a user's models, if they had other layers than a benchmark's.
_REDEFINED = ["synflow", "logsynflow", "naswot", "linear_regions", "parameters", "macs"]
# What version 2 knew of a space by its name.
_SPACES_OF_CELLS = ("nb201", "nats-size", "naap-440", "nas-bench-macro", "nas-bench-101")
# Version 2's only split.
_RANDOM_SPLIT = {"group": "none", "time": "none", "time_as_input": False, "new_groups": "none", "join_copies": False}
# Version 2's only preparation of a table.
_PLAIN_COLUMNS = {"columns": {}, "plain_columns": True}
_INPUTS = {"mlp": {"form": "table"}, "convnet": {"form": "images", "longest_side": 64}}


def run_1_to_2(record: Fields) -> Fields:
    """Version 1 held images at 8 bits, searched on all of them, and took its fingerprints before the first trial."""
    signature = record.pop("space_signature", None) or {"size": None, "networks": {}}
    settings = record["settings"] | {"eight_bit": True}
    workers = [worker for launch in record["launches"] for worker in launch["workers"]]
    return record | {
        "settings": settings,
        "space_size": signature["size"],
        "fingerprints": {arch: each for arch, each in signature["networks"].items() if each},
        "outdated": _REDEFINED if signature["size"] else [],
        "device": workers[0]["hardware"]["device"].partition(":")[0] if workers else None,
        "cut_generations": list(range(settings.get("strategy", {}).get("generations", 1))),  # any may have been
    }


def run_2_to_3(record: Fields) -> Fields:
    """Version 2 went by the space's name for how it read arrays and photos, and for what it called a candidate."""
    settings = record["settings"]
    settings["inputs"] = _INPUTS.get(settings["space"], {})
    settings |= _RANDOM_SPLIT | _PLAIN_COLUMNS
    settings["noun"] = "cell" if settings["space"] in _SPACES_OF_CELLS else "model"
    record["image_reader"] = _image_reader(settings)
    return record


def trial_1_to_2(line: Fields) -> Fields:
    """Version 1 told the kinds of failure apart by the start of their reason. Its lines stay in a resumed journal."""
    if "failure" in line or not line.get("reason"):
        return line
    kinds = (kind for start, kind in _FAILURES.items() if line["reason"].startswith(start))
    return line | {"failure": next(kinds, "error")}


def training_1_to_2(record: Fields) -> Fields:
    """Version 1 trained on images alone, held them at 8 bits, and had the accuracy as its only figure."""
    signature, result = record.pop("network_signature"), record["result"]
    if result:
        result |= {"test_samples": result["test_images"], "train_samples": result["train_images"]}
        result |= {"quality": _accuracy_1(result), "baselines": {}, "notices": []}
    return record | {
        "settings": record["settings"] | {"class_weights": False, "overrides_lr": False, "target": None},
        "eight_bit": True,
        "fingerprint": next(iter(signature["networks"].values())) if signature else None,
    }


def _accuracy_1(result: Fields) -> Fields | None:
    """Return the assessment that follows from version 1's count of right answers."""
    if result["correct"] is None:
        return None
    samples = result["test_images"]
    low, high = wilson_interval(result["correct"], samples)
    figures = {"metric": "accuracy", "value": result["correct"] / samples, "low": low, "high": high, "samples": samples}
    return figures | dict.fromkeys(("recall", "support", "confusion"))


def training_2_to_3(record: Fields) -> Fields:
    """Version 2 went by the space's name for how it read arrays and photos."""
    record["image_reader"] = _image_reader(record)
    record["settings"] |= _RANDOM_SPLIT | _PLAIN_COLUMNS
    record["settings"] |= {"ensemble": 1, "trees": False, "refit": False}
    return record | {"inputs": _INPUTS.get(record["settings"]["space"], {})}


def _image_reader(fields: Fields) -> ImageReader:
    """Take out the mark that version 2 put on what began in version 1."""
    return "format-1" if fields.pop("eight_bit", False) else "standard"


def model_1_to_2(description: Fields) -> Fields:
    """Version 1 held only classifiers of images."""
    images, names = description.pop("preprocessing"), description.pop("class_names")
    shape = [[images["input_shape"][0], *images["network_size"]], len(names)]
    interface = {"shape": shape, "gives": "logits", "class_names": names, "images": images}
    return description | {"interface": interface, "sample_outputs": description.pop("sample_logits", None)}


def model_2_to_3(description: Fields) -> Fields:
    """Version 2 had one type for every used column of a table, with the fields of all kinds, and listed the others."""
    if table := description["interface"].get("table"):
        used = [_column_2_to_3(column, table) for column in table.pop("used")]
        ignored = [{"kind": "ignore", "name": name, "reason": reason} for name, reason in table.pop("left_out")]
        table["table"] = used + ignored
    return description


def _column_2_to_3(column: Fields, table: Fields) -> Fields:
    """Each kind takes the fields that it has. Its defaults for the new ones are what version 2 did."""
    scale = {name: column.pop(name) for name in ("offset", "divisor", "centre", "spread", "gain")}
    return column | {"scale": scale, "decimal_mark": table["decimal_mark"], "separator": table["separator"]}


def checkpoint_1_to_2(state: Fields) -> Fields:
    """Version 1 had one kind of checkpoint for a search, and another that kept only the mean loss of past epochs."""
    common = {"model": state["model"], "optimizer": state["optimiser"]}
    if "progress" not in state:
        gene = {"tracker": state["tracker"], "epochs": state["epochs"]}
        return common | {"losses": state["losses"], "seconds": 0.0, "watchers": {"gene": gene}}
    step, seconds, epoch_losses, latest = state["progress"]
    earlier = [loss for loss in epoch_losses for _ in range((step - len(latest)) // len(epoch_losses))]
    return common | {"losses": earlier + latest, "seconds": seconds, "watchers": {}}


def scores_1_to_2(record: Fields) -> Fields:
    """Version 1 had other names for a kind of job and for its metric."""
    journals = {
        name: entry | {"kind": entry | {"metric": entry["instrument"]}} for name, entry in record["assays"].items()
    }
    return {"data": record["data"], "journals": journals}


def score_rows_1_to_2(text: str, is_trained: bool) -> Iterator[Fields]:
    """Version 1 kept a benchmark's trials as CSV. The row of a training that diverged has its seconds alone."""
    for row in csv.DictReader(text.splitlines()):
        trial: Fields = {"index": int(row.pop("index")), "arch": "", "seconds": float(row.pop("seconds") or 0)}
        values = {name: float(value) if value else None for name, value in row.items()}
        if is_trained and values.get("gene") is None:
            yield trial | {"status": "failed", "failure": "diverged", "reason": "diverged"}
        else:
            parts = {name: values.pop(name, None) for name in ("gene", "train_loss", "u_sgd")}
            yield trial | parts | {"status": "ok", "measures": values}
