import io
import json
import zipfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from gene_nas.errors import UserError
from gene_nas.gradients.samples import call, take, tensors
from gene_nas.metrics.fast_paths import without_fast_paths
from gene_nas.models import onnx_graph
from gene_nas.models.conversion import Examples, ExportError
from gene_nas.models.onnx_file import onnx_file
from gene_nas.models.predictor import make_predictor
from gene_nas.models.program import export_program
from gene_nas.tasks.interface import ImageFormat, Interface
from search_spaces import NasBench201, NetworkShape, TaskShape
from tests.metrics.models import BiasedAttention, Lambda, TextModel, text

ABOUT = {"class_names": ["a", "b"], "input": "rows"}
CELL = "|nor_conv_3x3~0|+|nor_conv_1x1~0|avg_pool_3x3~1|+|skip_connect~0|none~1|nor_conv_1x1~2|"
FOLDERS = [str(Path(file).parents[1]).encode() for file in (__file__, torch.__file__)]


def cell(side, network_side):
    steps = ImageFormat(
        input_shape=(3, 12, 12), network_size=(network_side,) * 2, mean=(9.0,) * 3, deviation=(50.0,) * 3
    )
    network = NasBench201().build(CELL, NetworkShape(classes=2, channels=2, cells_per_stage=1))
    interface = Interface(shape=TaskShape((3, network_side, network_side), 2), gives="logits", images=steps)
    return make_predictor(network, interface).train(), torch.rand(7, 3, side, side)


def table():
    def forward(m, numbers, categories):
        return SimpleNamespace(logits=m.head(torch.cat([numbers.nan_to_num(), m.table(categories)], 1)))

    numbers = torch.randn(7, 2)
    numbers[::2, 0] = torch.nan
    return Lambda(forward, table=nn.Embedding(5, 3), head=nn.Linear(5, 2)), (numbers, torch.randint(5, (7,)))


class Guarded(BiasedAttention):
    def forward(self, x):
        with without_fast_paths():
            return super().forward(x.view(len(x), 5, 8)).squeeze()  # `len` needs strict tracing


def recurrent():
    model = Lambda(lambda m, x: m.lstm(x)[0][:, -1], lstm=nn.LSTM(3, 4, batch_first=True))
    return model, torch.randn(7, 5, 3)


MODELS = {
    "cell": lambda: cell(12, 12),
    "table": table,
    "transformer": lambda: (TextModel(), text(7)),
    "attention bias": lambda: (Guarded(), torch.randn(7, 40)),
    "lstm": recurrent,
}


def assert_same_at_any_batch_size(run, model, inputs):
    (expected,) = tensors(call(model.eval(), inputs))
    for size in (1, 2, 7):
        (actual,) = run(take(inputs, slice(size)))
        torch.testing.assert_close(actual.view(size, -1), expected[:size], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_program_gives_the_model_s_outputs_and_holds_nothing_private(name):
    (model, inputs), extra = MODELS[name](), {"about.json": ""}
    content = export_program(model, Examples(take(inputs, slice(3))), ABOUT)
    assert model.training and torch.backends.mha.get_fastpath_enabled()
    program = torch.export.load(io.BytesIO(content), extra_files=extra)
    loaded = program.module()
    assert_same_at_any_batch_size(lambda batch: tensors(call(loaded, batch)), model, inputs)
    assert json.loads(extra["about.json"]) == ABOUT
    assert not any(tensor.any() for tensor in tensors(program.example_inputs))
    archive = zipfile.ZipFile(io.BytesIO(content))
    for private in (b"cgene_nas", *FOLDERS):  # the first is how a pickle names a module
        assert not any(private in archive.read(member) for member in archive.namelist())
    if name == "cell":
        with pytest.raises(RuntimeError, match="dtype"):  # bytes would be taken for fractions
            loaded((255 * inputs).byte())


@pytest.mark.slow
@pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")
@pytest.mark.parametrize("name", MODELS)
def test_an_onnx_graph_gives_the_model_s_outputs(name, capfd):
    model, inputs = MODELS[name]()
    content = onnx_graph.convert(model, Examples(take(inputs, slice(3))))
    assert capfd.readouterr() == ("", "")
    session = onnx_graph.open_session(content)
    names = [each.name for each in session.get_inputs()]
    assert names == {"table": ["input_0", "input_1"], "transformer": ["ids", "mask"]}.get(name, ["input"])
    assert {each.shape[0] for each in session.get_inputs()} == {"batch"}

    def run(batch):
        arrays = {name: tensor.numpy() for name, tensor in zip(names, tensors(batch), strict=True)}
        return map(torch.from_numpy, session.run(None, arrays))

    assert_same_at_any_batch_size(run, model, inputs)


@pytest.mark.slow
@pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")
def test_a_file_from_the_second_exporter_holds_no_path():
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2))
    model = make_predictor(network, cell(12, 8)[0].interface)  # a recording cannot average 12 pixels down to 8
    content = onnx_file(model, None).content
    assert not any(folder in content for folder in FOLDERS)


@pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")
def test_an_input_that_the_model_does_not_read_stays_in_the_graph():
    examples = Examples({"unused": torch.ones(3, 1), "x": torch.ones(3, 2)})
    session = onnx_graph.open_session(onnx_graph.convert(Lambda(lambda m, unused, x: 2 * x), examples))
    assert [(each.name, each.shape) for each in session.get_inputs()] == [("unused", ["batch", 1]), ("x", ["batch", 2])]


@pytest.mark.parametrize(
    "export", [partial(export_program, about={}), *([onnx_graph.convert] if onnx_graph.has_onnx() else [])]
)
def test_a_model_that_branches_on_its_values_is_not_exported(export):
    with pytest.raises(ExportError, match=r"data-dependent"):
        export(Lambda(lambda m, x: x if x.sum() > 0 else -x), Examples(torch.ones(3, 2)))


@pytest.mark.slow
@pytest.mark.skipif(not onnx_graph.has_onnx(), reason="the extra `onnx` is not installed")
def test_a_shortcut_that_the_examples_take_is_not_recorded():
    def forward(m, x):
        return x if not torch.compiler.is_compiling() and (x >= 0).all() else x.relu()

    session = onnx_graph.open_session(onnx_graph.convert(Lambda(forward), Examples(torch.ones(3, 1))))
    assert session.run(None, {"input": -torch.ones(1, 1).numpy()})[0].item() == 0


def test_a_file_that_gives_other_outputs_is_not_exported():
    with pytest.raises(ExportError, match="does not give the model's outputs"):
        export_program(Lambda(lambda m, x: x + torch.compiler.is_exporting()), Examples(torch.ones(3, 2)), {})


def test_a_model_with_two_samples_is_exported():
    model, inputs = nn.Linear(2, 2), torch.randn(5, 2)
    program = torch.export.load(io.BytesIO(export_program(model, Examples(inputs[:2]), {}))).module()
    torch.testing.assert_close(program(inputs), model(inputs))


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(onnx_graph, "has_onnx", lambda: False)
    with pytest.raises(UserError, match=r"gene-nas\[onnx\]"):
        onnx_file(cell(12, 12)[0], None)
