"""Scores that watch a training run."""

from gene_nas.metrics.gene.tracker import GeneTracker

__all__ = ["GeneTracker"]
