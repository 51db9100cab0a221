"""Building a saved model again, and making sure that its code still gives the outputs that it gave."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from gene_nas.errors import UserError
from gene_nas.models.average import averaged_network
from gene_nas.models.predictor import Predictor, make_predictor, sample_outputs
from gene_nas.storage.model_file import Member, ModelRecord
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


def rebuild(spaces: Sequence[Space], weights: dict[str, Tensor], saved: ModelRecord, file: Path) -> LoadedModel:
    """Build each network of a file from its space, and give the model the file's weights and preparation."""
    members = saved.networks
    try:
        networks = [_built(space, member, saved) for space, member in zip(spaces, members, strict=True)]
        network = averaged_network(networks, [member.weight for member in members], saved.interface)
        network.cpu().load_state_dict(weights)
    except Exception as error:  # the user's code can raise anything
        names = " and ".join(repr(member.arch) for member in members)
        raise UserError(f"the space does not build the network {names} that {file} holds: {error}") from error
    model = make_predictor(network, saved.interface)
    return LoadedModel(model, saved, _change(model, saved, file))


def _built(space: Space, member: Member, saved: ModelRecord) -> nn.Module:
    build = partial(space.build, member.arch, saved.shape)
    with seeded(member.seed):
        if saved.interface.images and not space.scalable:
            return adapt_to_images(build, saved.interface.shape)[0]
        return copied(as_model(build())[0])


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
