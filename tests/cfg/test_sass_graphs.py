"""Graphs and instructions from a cubin's words, against nvdisasm's graphs and listings."""

import itertools
import re
from dataclasses import replace

import pytest

import cuwarden
from cuwarden.program.sass_code import prefetch
from tests import nvidia
from tests.isa.oracle import library_cubins, listing

ARCHS = (75, 80, 86, 89, 90, 100, 103, 107, 120, 121)
MODES = {"plain": ["-lineinfo"], "rdc": ["-rdc=true", "-lineinfo"], "debug": ["-G"]}
NODE = re.compile(r'^"([^"]+)"\s*\[label="(.*)"\]', re.MULTILINE)
EDGE = re.compile(r'^"([^"]+)":(\w+):\w+ -> "([^"]+)"', re.MULTILINE)

RELOCATED = """
extern __device__ int far_global[8];
extern __constant__ int far_constant[8];
extern __device__ int far_function(int);
__constant__ int near_constant[8] = {1, 2, 3};
__device__ int near_global[8] = {4, 5};
__managed__ int near_managed;
__shared__ int tile[64];
extern __shared__ int dynamic[];
__device__ __noinline__ int helper(int i) { tile[i] = i; __syncthreads(); return tile[5] + dynamic[3]; }
extern "C" __global__ void k_relocated(int* p, int (**out)(int)) {
  int i = p[0];
  p[1] = far_global[2] + far_constant[3] * far_constant[i] + near_constant[1] * near_constant[i];
  p[2] = far_function(i) + helper(i) + near_global[1] + near_managed + tile[2] + dynamic[i];
  out[0] = helper, out[1] = far_function;
}
"""


def nvdisasm_steps(path):
    """For each function, the pairs of offsets that can run one after the other."""
    found = {}
    for cluster in listing("nvdisasm", "-bbcfg", "-poff", path).split('subgraph "cluster_')[1:]:
        steps, firsts, ports = set(), {}, {}
        for name, label in NODE.findall(cluster):
            offsets = []
            for port, offset in re.findall(r"<(\w+)>|(?:\\l|(?<=>)|\|)([0-9a-f]{4,}):", label):
                if port:
                    current = port
                else:
                    offsets.append(int(offset, 16))
                    ports[name, current] = offsets[-1]
            firsts[name] = offsets[0]
            steps.update(itertools.pairwise(offsets))
        steps.update((ports[source, port], firsts[target]) for source, port, target in EDGE.findall(cluster))
        found[cluster.partition('"')[0]] = steps
    return found


def our_steps(cfg):
    inside = {pair for block in cfg.blocks for pair in itertools.pairwise(block.offsets)}
    return inside | {(block.last, cfg.blocks[to].first) for block in cfg.blocks for to in block.successors}


def check_edges(path):
    """Returns how many functions and edges agree."""
    kernels = cuwarden.load(path).kernels
    theirs = nvdisasm_steps(path) if kernels else {}
    graphs = {cfg.name: cfg for kernel in kernels for cfg in kernel.functions}
    for name, cfg in graphs.items():
        ours = our_steps(cfg)
        assert cfg.complete
        # The known disagreements: nvdisasm leaves out dead code, and draws a function's call to itself.
        dead = {at for block in cfg.blocks if block.id not in cfg.order for at in block.offsets}
        recursion = {
            (block.last, cfg.blocks[0].first)
            for block in cfg.blocks
            if block.transfer and block.transfer.callees == (name,)
        }
        assert not [step for step in ours - theirs[name] if step[0] not in dead], (path, name)
        assert not theirs[name] - ours - recursion, (path, name)
    return len(graphs), sum(len(cfg.edges) for cfg in graphs.values())


def check_listing(path, folder):
    """The cubin and its listing give the same graphs, instructions, source lines and figures."""
    text = folder / "listing.sass"
    text.write_text(listing("nvdisasm", "-gi", "-hex", path))
    kernels, listed = cuwarden.load(path).kernels, {each.name: each for each in cuwarden.load(text).kernels}
    assert sorted(listed) == sorted(kernel.name for kernel in kernels)
    prefetch(cfg.code for kernel in kernels for cfg in kernel.functions)
    for kernel in kernels:
        other = listed[kernel.name]
        assert (kernel.resources, kernel.attributes) == (other.resources, other.attributes)
        # The known disagreement: in unlinked code, nvdisasm omits a line that the section before ended on.
        unlinked = kernel.module.cubin.relocatable
        assert kernel.mix == other.mix
        assert kernel.call_graph.functions.keys() == other.call_graph.functions.keys()
        for cfg in kernel.functions:
            twin = other.call_graph.functions[cfg.name]
            assert (cfg.blocks, cfg.edges) == (twin.blocks, twin.edges), (path, cfg.name)
            for ours, theirs in zip(cfg.instructions(), twin.instructions(), strict=True):
                expected = replace(theirs, source=ours.source) if unlinked and not theirs.source else theirs
                assert ours == expected, (path, cfg.name, str(ours), str(theirs))
    return len(kernels)


def small_cubin(number):
    """The smallest of nvJPEG's with over 40 kB."""
    paths = sorted(library_cubins("nvjpeg", number), key=lambda path: path.stat().st_size)
    return next(path for path in paths if path.stat().st_size > 40_000)


def idioms(arch, mode):
    """All of cases/cfi in one cubin."""
    folder = nvidia.CASES / "cfi"
    sources = [path for path in sorted(folder.glob("*.cu")) if mode == "rdc" or path.stem != "rdc_a"]
    headers = "#include <cassert>\n#include <cstdio>\n#include <cstdlib>\n#include <new>\n"
    parts = "".join(f"namespace case_{path.stem} {{\n{path.read_text()}\n}}\n" for path in sources)
    whole = headers + parts.replace('#include "ops.h"', (folder / "ops.h").read_text())
    return nvidia.cubin(whole + RELOCATED * (mode == "rdc"), arch, *MODES[mode])


@pytest.mark.parametrize("number", ARCHS)
def test_nvjpeg_sample(number, tmp_path):
    assert check_edges(small_cubin(number))[1] > 20
    assert check_listing(small_cubin(number), tmp_path)


@pytest.mark.large
@pytest.mark.parametrize("number", ARCHS)
def test_all_edges_of_nvjpeg(number):
    functions, edges = map(sum, zip(*map(check_edges, library_cubins("nvjpeg", number)), strict=True))
    assert functions > 200
    print(functions, "functions and", edges, "edges agree")


BUILDS = [
    pytest.param(arch, mode, marks=[pytest.mark.large] * (arch in ("sm_75", "sm_100")))
    for arch in ("sm_75", "sm_80", "sm_90", "sm_100", "sm_120")
    for mode in MODES
]


@pytest.mark.parametrize(("arch", "mode"), BUILDS)
def test_edges_of_control_flow_idioms(arch, mode):
    assert check_edges(idioms(arch, mode))[0] > 20


@pytest.mark.parametrize(("arch", "mode"), BUILDS)
def test_words_read_as_the_listing_does(arch, mode, tmp_path):
    assert check_listing(idioms(arch, mode), tmp_path) > 10


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_an_unlinked_call_through_a_pointer_is_unresolved(arch):
    kernel = cuwarden.load(idioms(arch, "rdc")).kernel("k_dev")
    assert [(call.callee, call.indirect) for call in kernel.call_graph.calls if call.caller == "k_dev"] == [
        (None, True)
    ]
    assert any("op_add" in name for name in kernel.call_graph.functions)
