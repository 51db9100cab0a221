"""How `format-1/` was written. It runs only with commit 217f919 on the import path, in an empty folder.

Each `-cut` folder is a copy of its namesake from the middle of the work. The figures and `model.pt2` are not kept.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from problem import write_images

from gene_nas import run_search
from gene_nas.cli import main

TINY = {"preset": "smoke", "steps": 8, "channels": 1, "batch_size": 8, "probe_size": 8, "workers": 1}
TRAIN = "train conv --space problem.py --dataset shades.npz --epochs 3 --threads 1 --out training"


def command(line):
    with suppress(SystemExit):
        main(line.split())


def search(name, cut, *arguments, **options):
    def copy(_):
        if len(Path(name, "trials.jsonl").read_text().splitlines()) == cut:
            shutil.copytree(name, f"{name}-cut")

    run_search(*arguments, out=name, on_trial=copy, **options)


def copying(write):
    def written(path, content):
        write(path, content)
        if path.name == "checkpoint.pt" and not Path("training-cut").exists():
            shutil.copytree("training", "training-cut")

    return written


if __name__ == "__main__":
    from gene_nas.api import train

    shutil.copy(Path(__file__).with_name("problem.py"), ".")
    write_images("shades.npz")
    search("halved", 8, samples=6, screen="stable-flow", finalists=2, halvings=1, **TINY)
    search("bred", 5, samples=9, sampler="evolution", generations=3, max_macs=60_000_000, **TINY)
    search("own", 4, "problem.py", "shades.npz", steps=8, repeats=2, workers=1)
    train.write_whole = copying(train.write_whole)
    command(TRAIN)
    Path("truth.csv").write_text("index,cifar10_test\n" + "".join(f"{i},{50 + i % 41}\n" for i in range(15_625)))
    flags = "--preset smoke --steps 3 --channels 1 --cells 110 --screen flops --finalists 2 --against params,tse"
    command(f"benchmark {flags} --truth truth.csv --data-dir ../cifar --workers 1 --out benchmark")
    command("bound --train-size 10 --sets 2 --time 5 --width 4 --out bound")
    for path in Path().glob("*/run.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
