"""Gene, measured along a training."""

from gene_nas.metrics.gene.tracker import GeneTracker

__all__ = ["GeneTracker"]
