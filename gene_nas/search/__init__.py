"""A candidate's way through a search: sampler, stages, worker and ranking."""
