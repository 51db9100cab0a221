"""Building a saved model again, and making sure that its code still gives the outputs that it gave."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from gene_nas.errors import UserError
from gene_nas.models.predictor import Predictor, make_predictor, sample_outputs
from gene_nas.storage.model_file import ModelRecord
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import MODEL_FILE, TrainingFolder
from gene_nas.tasks.images.task import adapt_to_images
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import as_model
from search_spaces import Space
from search_spaces.copying import copied

_TOLERANCE = 0.01  # another processor rounds differently
_FLOAT32_ROUNDING = 1e-6


@dataclass(frozen=True)
class LoadedModel:
    """A trained model with its record.

    Attributes:
        change: A sentence that says so, if the model does not give the outputs that were saved with it.
    """

    model: Predictor
    saved: ModelRecord
    change: str | None = None


def find_model_file(path: Path) -> Path:
    """Return the weights' file that a path stands for, or raise a `UserError` that says what the path is instead."""
    file = path / MODEL_FILE if path.is_dir() else path
    if file.suffix.lower() in (".pt2", ".onnx", ".csv"):
        raise UserError(f"{file} is not a model's weights: give the folder that `gene-nas train` wrote")
    if file.is_file():
        return file
    if RunFolder(path).is_started:
        raise UserError(f"{path} is a search, which saves no model: `gene-nas train {path}` trains its winner")
    if TrainingFolder(path).is_started:
        raise UserError(f"{file} does not exist: the same `gene-nas train` goes on, and writes the model when it ends")
    raise UserError(f"{file} does not exist: give the folder that `gene-nas train` wrote")


def rebuild(space: Space, weights: dict[str, Tensor], saved: ModelRecord, file: Path) -> LoadedModel:
    """Build the network of a file from its space, and give it the file's weights and preparation."""
    interface = saved.interface
    build = partial(space.build, saved.arch, saved.shape)
    try:
        with seeded(saved.seed):
            if interface.images and not space.scalable:
                network, _ = adapt_to_images(build, interface.shape)
            else:
                network = copied(as_model(build())[0])
        network.cpu().load_state_dict(weights)
    except Exception as error:  # the user's code can raise anything
        raise UserError(f"the space does not build the network {saved.arch!r} that {file} holds: {error}") from error
    model = make_predictor(network, interface)
    return LoadedModel(model, saved, _change(model, saved, file))


def _change(model: Predictor, saved: ModelRecord, file: Path) -> str | None:
    expected = saved.sample_outputs
    if not expected:
        return None
    try:
        outputs = sample_outputs(model, saved.inputs) or []
    except Exception as error:  # the user's code can raise anything
        raise UserError(f"the network {saved.arch!r} that {file} holds fails: {error!r}") from error
    scale = np.abs(np.array(expected) - saved.interface.target_scale[0]).max()
    if len(outputs) == len(expected) and np.allclose(outputs, expected, _FLOAT32_ROUNDING, _TOLERANCE * scale):
        return None
    return f"{saved.arch!r} does not give the outputs that it gave when {file} was saved: has its code changed?"
