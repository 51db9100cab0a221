"""Run folders with chosen lines."""

from dataclasses import replace

from gene_nas.search.result import RunState
from gene_nas.storage.run_folder import RunFolder, RunRecord
from gene_nas.trial import Trial
from search_spaces import BENCHMARKS
from tests.search.fakes import SPACE, settings

HOSTILE = (
    "</script><script>document.title='run'</script>",
    '<img src="picture.png" onerror="document.title=\'run\'">',
    "=1+1 & {{ 7 * 7 }} <!--",
)


def trial(index, gene=None, status="ok", **fields):
    parts = {} if gene is None else {"gene": gene, "train_loss": gene / 2, "u_sgd": gene / 4, "steps": 30}
    known = {"arch": SPACE.arch(index), "parameters": 1000 + index, "macs": 10 * index, "seconds": 10.0}
    return Trial(index=index, status=status, **known | parts | fields)


def write_run(path, lines, finished=True, pool=None, space="nb201", dataset="cifar10", seed=0, record=None, **strategy):
    noun = "cell" if space in BENCHMARKS else "model"
    chosen = replace(settings(seed=seed, strategy=strategy), space=space, noun=noun, dataset=dataset)
    stored, folder = RunRecord(settings=chosen, data_sha256="0", precision="float32", **record or {}), RunFolder(path)
    with folder.locked():
        folder.write_record(stored)
        size = pool or len({line.index for line in lines})
        folder.write_summary(RunState(path, stored, lines, size, finished).summary())
        for line in lines:
            folder.journal.append(line)
    return path
