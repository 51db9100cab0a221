import shutil

import pytest

from gene_nas.native import cells, convolution, layout, library, normalisation, sums


@pytest.fixture(scope="session")
def wide_library(tmp_path_factory):
    """The code for AVX-512's 16 lanes, compiled for this processor."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "LANES", 16)
        patch.setattr(library.platformdirs, "user_cache_path", lambda _: tmp_path_factory.mktemp("wide"))
        return library.library.__wrapped__()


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

    for module in (cells, convolution, layout, normalisation, sums):
        monkeypatch.setattr(module, "run", run)
        for name in vars(module):
            if name.startswith("_FEWEST"):
                monkeypatch.setattr(module, name, 1)
    convolution._method.cache_clear()
    yield names
    convolution._method.cache_clear()
