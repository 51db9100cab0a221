"""NAS-Bench-101: 423,624 cells, each a graph of up to seven nodes."""

from search_spaces.nas_bench_101.space import NasBench101

__all__ = ["NasBench101"]
