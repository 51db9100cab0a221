"""The built-in samplers by the names that `sampler` takes."""

from gene_nas.errors import UserError
from gene_nas.search.samplers import EvolutionSampler, ExhaustiveSampler, ListedSampler, RandomSampler, Sampler
from gene_nas.search.tpe import TpeSampler
from gene_nas.spec import SearchSpec
from search_spaces import Space
from search_spaces.space import MOST_LISTED


def named_sampler(space: Space, settings: SearchSpec) -> Sampler:
    """Return the built-in sampler that the settings name."""
    strategy = settings.strategy
    if settings.cells:
        return ListedSampler(settings.cells)
    if strategy.sampler == "evolution":
        return EvolutionSampler(strategy.generations, strategy.population)
    if strategy.sampler == "tpe":
        return TpeSampler(space, strategy.generations)
    if strategy.sampler == "exhaustive":
        _require_listable(space)
        return ExhaustiveSampler()
    return RandomSampler()


def _require_listable(space: Space) -> None:
    refusal = "the sampler exhaustive tries every candidate, and {}: choose another `sampler`"
    if space.count is None:
        raise UserError(refusal.format("a space of choices cannot be listed"))
    if space.count > MOST_LISTED:
        raise UserError(refusal.format(f"{space.count:,} are too many"))
