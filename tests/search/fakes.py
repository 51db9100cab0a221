"""Workers that do not train."""

from dataclasses import replace

from gene_nas.search.problem import Problem
from gene_nas.search.worker import unmeasured
from gene_nas.spec import SearchSpec, Strategy
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.task import ImageTask
from gene_nas.trial import GeneScore, Hardware
from search_spaces import NasBench201, NumberedSpace

SPACE = NasBench201()


def problem(data, space=SPACE):
    return Problem(NumberedSpace(space), ImageTask(data))


def described(job):
    return unmeasured(NumberedSpace(SPACE), job.index, job.arch, 10, None)


def settings(samples=6, seed=0, dataset="digits", strategy=None, **fields):
    recipe = preset_recipe("smoke", dataset).override(**fields)
    return SearchSpec(
        space="nb201",
        noun="cell",
        dataset=dataset,
        preset="smoke",
        samples=samples,
        seed=seed,
        train_seed=0,
        recipe=recipe,
        strategy=Strategy(**strategy or {}),
    )


class ByIndex:
    """Gene is the cell's index, and after the first of two epochs the reverse."""

    def __init__(self, native_bfloat16=False):
        self.hardware, self.jobs = Hardware("cpu", "none", 1, native_bfloat16), []

    def run(self, job):
        self.jobs.append(job)
        early, late = GeneScore(20_000.0 - job.index, 1.0, 1.0), GeneScore(float(job.index), 1.0, 1.0)
        return replace(described(job), epochs=(early, late), **vars(late))


class Staged(ByIndex):
    """The screen likes a high index. Gene is the index modulo 100 on the way, and modulo 7 at the end."""

    def run(self, job):
        self.jobs.append(job)
        trial = described(job)
        if job.stop == 0:
            return replace(trial, measures={"logsynflow": float(job.index), "synflow": 1.0}, seconds=1.0)
        total = job.recipe.total_steps(1797)
        stop = job.stop or total
        return replace(
            trial,
            **vars(GeneScore(float(job.index % (7 if stop == total else 100)), 1.0, 1.0)),
            steps=stop,
            seconds=float(stop - int((job.checkpoint or b"0").split()[0])),
            checkpoint=f"{stop} {job.index}".encode() if job.stop else None,
        )


class NearTarget(ByIndex):
    """Gene counts the edges that differ from those of one cell."""

    def run(self, job):
        distance = sum(a != b for a, b in zip(job.arch.split("|"), SPACE.arch(6111).split("|"), strict=True))
        return replace(super().run(job), gene=float(distance))
