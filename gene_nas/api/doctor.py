"""What a bug report needs to know of an installation, and whether its devices compute rightly."""

from collections.abc import Callable

from gene_nas.diagnosis.findings import Diagnosis, growing_diagnosis


def diagnose(device: str | None = None, *, callback: Callable[[Diagnosis], object] | None = None) -> Diagnosis:
    """Describe this installation, and check that each visible device gives the right answers.

    A GPU that torch sees and cannot use is a failed check. docs/guides/devices.md describes the others.

    Args:
        device: The one device to check, as `cpu` or `cuda:1`. The default is all.
        callback: It is given the diagnosis so far, once the facts are known and after each check.

    Returns:
        The facts and the checks. A check that fails or raises an error does not stop the others.

    Raises:
        ValueError: If `device` is unknown or not available.

    >>> diagnose("cpu").passed
    True
    """
    for diagnosis in growing_diagnosis(device):
        if callback:
            callback(diagnosis)
    return diagnosis
