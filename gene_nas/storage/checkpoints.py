"""A training's state as bytes. Reading them runs no code."""

import io
from typing import Any

import torch

from gene_nas.storage.migrations import checkpoint_1_to_2

_VERSION = 2


def to_bytes(state: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    torch.save(state | {"format_version": _VERSION}, file)
    return file.getvalue()


def from_bytes(checkpoint: bytes) -> dict[str, Any]:
    state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
    state = state if "format_version" in state else checkpoint_1_to_2(state)
    return state | {"losses": torch.as_tensor(state["losses"], dtype=torch.float64)}
