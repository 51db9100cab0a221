"""NAAP-440, NAS-Bench-Macro and NAS-Bench-101: their numbering, sizes and networks."""

import csv
import os
import random
from pathlib import Path

import pytest
import torch

from gene_nas.metrics.size import count_size
from search_spaces import ArchitectureError, Naap440, NasBench101, NasBenchMacro, NetworkShape
from search_spaces.nas_bench_101.cell import Cell

SPACES = [Naap440(), NasBenchMacro(), NasBench101()]
each_space = pytest.mark.parametrize("space", SPACES, ids=lambda space: space.name)


def drawn(space, count):
    return [space.arch(index) for index in random.Random(0).sample(range(len(space)), count)]


def table(space):
    if not (folder := os.environ.get("GENE_NAS_TEST_BENCHMARKS")):
        pytest.skip("GENE_NAS_TEST_BENCHMARKS does not name a folder with each benchmark's table.csv")
    with Path(folder, space.name, "table.csv").open() as file:
        return list(csv.DictReader(file))


@each_space
def test_numbers_and_strings_agree(space):
    for index in (0, len(space) - 1, *random.Random(1).sample(range(len(space)), 200)):
        assert space.index(space.arch(index)) == index
        assert space.index(f" {space.arch(index).upper()} ") == index
    for index in (-1, len(space)):
        with pytest.raises(ArchitectureError, match="out of range"):
            space.arch(index)


@each_space
@pytest.mark.parametrize("arch", ["", "2221222", "k3w12s2", "i3o:01", "i3o:10-12", "i333333o:01-12-23-34-45-56-67"])
def test_a_string_outside_the_space_is_refused(space, arch):
    with pytest.raises(ArchitectureError):
        space.index(arch)


@each_space
@pytest.mark.parametrize(
    "shape", [NetworkShape(channels=2, classes=7), NetworkShape(resolution=20, channels=1, cells_per_stage=1)]
)
def test_the_size_is_that_of_the_built_network(space, shape):
    for arch in drawn(space, 4):
        model, images = space.build(arch, shape), torch.zeros(2, 3, shape.resolution, shape.resolution)
        counted = count_size(model, images)
        assert space.size(arch, shape) == (counted.parameters, counted.macs + shape.classes)  # with the biases
        assert model(images).shape == (2, shape.classes)


@each_space
def test_neighbours_are_other_members_of_the_space(space):
    for arch in (space.arch(0), *drawn(space, 5)):
        neighbours = space.neighbours(arch)
        assert neighbours and arch not in neighbours and len(set(neighbours)) == len(neighbours)
        assert all(space.arch(space.index(each)) == each for each in neighbours)


def test_renumbering_the_nodes_keeps_a_cell_s_number():
    space, generator, renumbered = NasBench101(), random.Random(0), 0
    for arch in drawn(space, 300):
        cell = Cell.parse(arch)
        order = [0, *generator.sample(range(1, cell.output), cell.output - 1), cell.output]
        operations = "".join(cell.operations[order.index(node) - 1] for node in range(1, cell.output))
        other = Cell(operations, tuple(sorted((order[a], order[b]) for a, b in cell.edges)))
        if other.is_valid and other != cell:
            renumbered += 1
            assert space.index(str(other)) == space.index(arch)
    assert renumbered > 5


def test_macro_strings_with_one_network_are_the_same():
    space = NasBenchMacro()
    assert len({space.same_as(space.arch(index)) for index in range(len(space))}) == 3969
    for arch in drawn(space, 50):
        assert space.size(arch, NetworkShape()) == space.size(space.same_as(arch), NetworkShape())


@each_space
def test_the_strings_and_parameters_are_the_benchmark_s(space):
    rows = table(space)
    for number, row in random.Random(0).sample(list(enumerate(rows)), 400):
        assert space.arch(number if len(rows) == len(space) else space.index(row["arch"])) == row["arch"]
        assert space.size(row["arch"], NetworkShape()).parameters == int(row["params"])
        if "canonical" in row:
            assert space.same_as(row["arch"]) == row["canonical"]
