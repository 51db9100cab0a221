"""A trained model, from its file."""

import warnings

from gene_nas.models.predictor import Predictor
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.planning.trained_models import open_model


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
    loaded = open_model(path, space)
    if loaded.change:
        warnings.warn(loaded.change, stacklevel=2)
    return loaded.model
