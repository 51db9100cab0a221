"""A trained model as one ONNX file."""

from gene_nas.models.onnx_file import ExportedModel, write_onnx
from gene_nas.planning.spaces import PathLike, SpaceLike
from gene_nas.planning.trained_models import open_unchanged
from gene_nas.search.winner import TrainingResult
from gene_nas.storage.output_file import output_path


def export_model(
    trained: TrainingResult | PathLike, out: PathLike = "model.onnx", *, space: SpaceLike | None = None
) -> ExportedModel:
    """Write a trained model, with its preparation, as one ONNX file.

    Before anything is written, ONNX Runtime must give the model's own outputs on made-up samples, at three batch
    sizes. The training data is not needed. The extra `onnx` is. The file holds the names of the classes, and those of
    a table's columns and categories.

    Args:
        trained: What `train_model` returned, its folder, or the `model.safetensors` in it.
        out: The file, which is replaced whole or not at all.
        space: For a model of your own that is given by its path, the space that holds it, as for `load_model`.

    Returns:
        The file's path and its metadata, which says what it takes and gives, and how to prepare raw input.

    Raises:
        ValueError: If the model cannot be loaded or converted, or the converted one gives other outputs.

    >>> export_model("trained", "model.onnx").metadata["class_names"]  # doctest: +SKIP
    ['cat', 'dog']
    """
    file = output_path(out, ".onnx")
    loaded = open_unchanged(trained, space)
    return write_onnx(loaded.model, loaded.saved, file)
