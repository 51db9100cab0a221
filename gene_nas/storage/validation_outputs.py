"""A finalist's outputs for the validation samples, with their targets, as bytes."""

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor


def to_bytes(outputs: Tensor, targets: Tensor) -> bytes:
    return save({"outputs": outputs.contiguous(), "targets": targets.contiguous()})


def from_bytes(contents: list[bytes]) -> list[tuple[Tensor, Tensor]]:
    """Read those of several repeats. If one is damaged there are none, and they are then computed again."""
    try:
        return [(each["outputs"], each["targets"]) for each in map(load, contents)]
    except (SafetensorError, KeyError):
        return []
