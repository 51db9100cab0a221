"""A trained model, from its file."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np

from gene_nas.api.spaces import PathLike, SpaceLike, find_space
from gene_nas.errors import UserError
from gene_nas.storage.model_file import unpack
from gene_nas.storage.training_folder import MODEL_FILE
from gene_nas.tasks.images.task import adapt_to_images
from gene_nas.tasks.seeding import seeded
from gene_nas.tasks.task import as_model
from gene_nas.training.predictor import Predictor, make_predictor, sample_outputs
from search_spaces import BUILT_IN
from search_spaces.copying import copied

_TOLERANCE = 0.01  # another processor rounds differently


def load_model(path: PathLike, space: SpaceLike | None = None) -> Predictor:
    """Load the model that `train_model` or `gene-nas train` saved. Nothing in the file is imported or run.

    Args:
        path: The training's folder, or its `model.safetensors`.
        space: For a model of your own, the space that holds it, in any form that `run_search` takes.

    Returns:
        An `nn.Module` on the CPU and in evaluation mode, which does its own preprocessing. It gives a logit for each
        of its `class_names`, or a regression's numbers. docs/train.md says what it takes.

    Raises:
        ValueError: If the file is damaged, or the space does not build its network.
    """
    file = Path(path).expanduser()
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.is_file():
        raise UserError(f"{file} does not exist: `gene-nas train` writes the model when it ends")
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
    except (RuntimeError, ValueError, TypeError, LookupError) as error:
        raise UserError(f"the space does not build the network {saved.arch!r} that {file} holds: {error}") from error
    model, expected = make_predictor(network, interface), saved.sample_outputs
    if expected and not np.allclose(sample_outputs(model) or 0, expected, 0, _TOLERANCE * max(map(abs, expected))):
        message = f"{saved.arch!r} does not give the outputs that it gave when {file} was saved: has its code changed?"
        warnings.warn(message, stacklevel=2)
    return model
