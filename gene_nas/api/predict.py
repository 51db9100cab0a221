"""A trained model's predictions for new samples."""

from collections.abc import Callable
from typing import Any

from gene_nas.devices import resolve_device
from gene_nas.models.new_samples import listed_inputs
from gene_nas.models.predicting import predict_inputs
from gene_nas.models.predictions import Predictions, predictions_path
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.planning.trained_models import open_unchanged
from gene_nas.search.winner import TrainingResult
from gene_nas.storage.output_file import write_output


def predict(
    trained: TrainingResult | PathLike,
    inputs: Any,
    *,
    space: SpaceLike | None = None,
    out: PathLike | None = None,
    device: str = "auto",
    on_progress: Callable[[float], None] | None = None,
) -> Predictions:
    """Predict a label or a number for each new sample. The training data is not needed.

    Args:
        trained: What `train_model` returned, its folder, or the `model.safetensors` in it.
        inputs: A path or a list of paths: image files, folders of images, tables, or .npy and .npz files. Or the
            samples themselves: a data frame, an array, a tensor, or a tuple or dict of arrays if the model takes
            several.
        space: For a model of your own that is given by its path, the space that holds it, as for `load_model`.
        out: A CSV file to write. It is written whole or not at all, and replaces only earlier predictions.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        on_progress: Called after each batch, with the share of the samples that is done.

    Returns:
        The labels or numbers in the order of the inputs, with the probabilities of the classes.

    Raises:
        ValueError: If an input does not fit the model, the model's code has changed, or `out` would destroy data.

    >>> import tempfile, torch
    >>> from gene_nas import train_model
    >>> x = torch.linspace(-1, 1, 200)[:, None]
    >>> models = {"linear": lambda classes: torch.nn.Linear(1, classes)}
    >>> with tempfile.TemporaryDirectory() as out:
    ...     trained = train_model("linear", models, (x, x[:, 0] > 0), epochs=20, out=out)
    ...     predict(trained, torch.tensor([[0.9], [-0.9]])).predictions
    [True, False]
    """
    given = listed_inputs(inputs)
    processor = resolve_device(device)
    loaded = open_unchanged(trained, space)
    file = None if out is None else predictions_path(out, given, loaded.saved.interface)
    result = predict_inputs(loaded, given, processor, on_progress)
    if file:
        write_output(file, result.to_csv())
    return result
