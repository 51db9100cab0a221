import shutil

import pytest

from gene_nas.native import convolution, library, normalisation


@pytest.fixture
def calls(monkeypatch):
    """The names of the compiled functions that were called. They take tensors of any size."""
    if library._INSTRUCTIONS is None or not shutil.which("cc"):
        pytest.skip("the compiled operations need AVX2 and a C compiler")
    monkeypatch.delenv(library.SWITCH, raising=False)
    assert library.library() is not None
    names = []

    def run(name, *arguments):
        names.append(name)
        library.run(name, *arguments)

    for module in (convolution, normalisation):
        monkeypatch.setattr(module, "run", run)
        for name in vars(module):
            if name.startswith("_FEWEST"):
                monkeypatch.setattr(module, name, 1)
    convolution._method.cache_clear()
    yield names
    convolution._method.cache_clear()
