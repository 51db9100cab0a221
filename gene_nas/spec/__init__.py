"""The spec: frozen, typed values that say all that a search or a training will do. Nothing here loads torch.

Each part declares its fields once. A field that is annotated with a `Flag` is thereby a flag of the command line, a key
of `--config`, an argument of the Python function, a line of `--dry-run` and a row of the reference.
"""

from gene_nas.spec.recipe import Recipe
from gene_nas.spec.resources import Resources
from gene_nas.spec.search import SearchSpec
from gene_nas.spec.strategy import NO_SCREEN, Strategy
from gene_nas.spec.training import TrainingSpec

__all__ = ["NO_SCREEN", "Recipe", "Resources", "SearchSpec", "Strategy", "TrainingSpec"]
