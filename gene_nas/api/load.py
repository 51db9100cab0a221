"""A trained model, from its file."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gene_nas.api.problem import PathLike, Space
from gene_nas.errors import UserError
from gene_nas.search.own_space import find_space
from gene_nas.training.classifier import Classifier, sample_logits
from gene_nas.training.model_file import MODEL_FILE, unpack
from search_spaces import BUILT_IN
from search_spaces.family import ModelFamily

_TOLERANCE = 0.01  # another processor rounds differently


def load_model(path: PathLike, space: Space | None = None) -> nn.Module:
    """The model that `gene-nas train` saved, on the CPU and in evaluation mode. `path` is its folder or its file.

    It takes images of shape (batch, 1 or 3, height, width), as floats from 0 to 1 or as bytes, resizes and
    normalises them itself, and returns a logit for each of its `class_names`.

    Nothing in the file is imported or run. For a model of your own, give the `space` that holds it, in any form that
    `run_search` takes. A mistake raises a `ValueError` that names the cause.
    """
    file = Path(path).expanduser()
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.is_file():
        raise UserError(f"{file} does not exist: `gene-nas train` writes the model when it ends")
    tensors, saved = unpack(file)
    if space is None and saved.space not in tuple(BUILT_IN):
        raise UserError(f"{file} holds {saved.arch!r} of your own space: give that, as in load_model(path, MODELS)")
    found, steps = find_space(saved.space if space is None else space)[1], saved.preprocessing
    if isinstance(found, Mapping):
        found = ModelFamily(found, steps.network_size, grey=steps.input_shape[0] == 1)
    try:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(saved.seed)
            network = found.build(saved.arch, saved.shape).cpu()
        network.load_state_dict(tensors)
    except (RuntimeError, ValueError, TypeError, LookupError) as error:
        raise UserError(f"the space does not build the network {saved.arch!r} that {file} holds: {error}") from error
    model, expected = Classifier(network, steps, saved.class_names).eval(), saved.sample_logits
    if expected and not np.allclose(sample_logits(model), expected, 0, _TOLERANCE * max(map(abs, expected))):
        message = f"{saved.arch!r} does not give the outputs that it gave when {file} was saved: has its code changed?"
        warnings.warn(message, stacklevel=2)
    return model
