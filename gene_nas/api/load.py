"""A trained model, from its file."""

import warnings
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gene_nas.errors import UserError
from gene_nas.models.predictor import Predictor, make_predictor, sample_outputs
from gene_nas.planning.spaces import PathLike, SpaceLike, find_space
from gene_nas.storage.model_file import ModelRecord, unpack
from gene_nas.storage.run_folder import RunFolder
from gene_nas.storage.training_folder import MODEL_FILE, TrainingFolder
from gene_nas.tasks.images.task import adapt_to_images
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import as_model
from search_spaces import BUILT_IN
from search_spaces.copying import copied

if TYPE_CHECKING:
    from gene_nas.api.train import TrainingResult

_TOLERANCE = 0.01  # another processor rounds differently
_FLOAT32_ROUNDING = 1e-6


def load_model(path: PathLike, space: SpaceLike | None = None) -> Predictor:
    """Load the model that `train_model` or `gene-nas train` saved. Nothing in the file is imported or run.

    Args:
        path: The training's folder, or its `model.safetensors`.
        space: For a model of your own, the space that holds it, in any form that `run_search` takes.

    Returns:
        An `nn.Module` on the CPU and in evaluation mode, which does its own preprocessing. It gives a logit for each
        of its `class_names`, or a regression's numbers. docs/guides/predict.md says what it takes.

    Raises:
        ValueError: If the file is damaged, or the space does not build its network.

    >>> model = load_model("trained")  # doctest: +SKIP
    >>> logits = model(torch.rand(5, *model.input_shape))  # doctest: +SKIP
    """
    file = _model_file(path)
    model, saved = _build(file, space)
    if change := _change(model, saved, file):
        warnings.warn(change, stacklevel=2)
    return model


def load_unchanged(trained: "TrainingResult | PathLike", space: SpaceLike | None) -> tuple[Predictor, ModelRecord]:
    """Return a training's model and its record. A model whose code has changed since is refused."""
    if isinstance(model := getattr(trained, "model", None), Predictor):
        return copied(model).eval(), unpack(_model_file(trained.path))[1]  # type: ignore[union-attr, return-value]
    file = _model_file(trained)  # type: ignore[arg-type]
    model, saved = _build(file, space)
    if change := _change(model, saved, file):
        raise UserError(f"{change} Give the `space` that it was trained with")
    return model, saved


def _model_file(given: PathLike) -> Path:
    path = Path(given).expanduser()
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


def _build(file: Path, space: SpaceLike | None) -> tuple[Predictor, ModelRecord]:
    tensors, saved = unpack(file)
    if space is None and saved.space not in tuple(BUILT_IN):
        raise UserError(f"{file} holds {saved.arch!r} of your own space: give that as `space`")
    interface = saved.interface
    bound = find_space(str(saved.space) if space is None else space).bind(interface.shape)
    try:
        with seeded(saved.seed):
            build = partial(bound.build, saved.arch, saved.shape)
            is_adapted = interface.images and not bound.scalable
            network = adapt_to_images(build, interface.shape)[0] if is_adapted else copied(as_model(build())[0])
        network.cpu().load_state_dict(tensors)
    except Exception as error:  # the user's code can raise anything
        raise UserError(f"the space does not build the network {saved.arch!r} that {file} holds: {error}") from error
    return make_predictor(network, interface), saved


def _change(model: Predictor, saved: ModelRecord, file: Path) -> str | None:
    """Return a sentence that says so, if the model does not give the outputs that were saved with it."""
    if not (expected := saved.sample_outputs):
        return None
    try:
        outputs = sample_outputs(model) or []
    except Exception as error:  # the user's code can raise anything
        raise UserError(f"the network {saved.arch!r} that {file} holds fails: {error!r}") from error
    scale = np.abs(np.array(expected) - saved.interface.target_scale[0]).max()
    if len(outputs) == len(expected) and np.allclose(outputs, expected, _FLOAT32_ROUNDING, _TOLERANCE * scale):
        return None
    return f"{saved.arch!r} does not give the outputs that it gave when {file} was saved: has its code changed?"
