"""The state that a `GeneCallback` keeps in a framework's checkpoint, as earlier releases wrote it."""

from collections.abc import Mapping
from typing import Any


def current_callback_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a callback's state in the present format.

    The first format had the scale of the gradients in the moments. Moving it into the rates leaves U_sgd as it was.
    """
    if "scored_step" not in state:
        return state
    scale = state["scale"] or 1.0
    tracker = state["tracker"]
    if tracker is not None:
        rates = [rate * scale for rate in tracker["rates"]]
        probes = [(step, a / scale, b / scale) for step, a, b in tracker["probes"]]
        tracker = tracker | {"rates": rates, "probes": probes, "scale": scale, "earlier_length": 0.0}
    return {**state, "tracker": tracker, "step": None, "is_scored": False}
