"""Dominators and loops against networkx, and dataflow against a naive solver and `nvdisasm -plr`."""

import itertools
import random

import networkx as nx
import pytest

import cuwarden
from tests import nvidia, samples
from tests.cfg.test_sass_graphs import small_cubin
from tests.isa.oracle import life_ranges_of

SEEDS = range(150)


def random_function(seed):
    """Its graph, and by construction each instruction's successors, reads, write and whether it is guarded."""
    rng = random.Random(seed)
    count = rng.randrange(3, 40)
    lines, facts = [], {0: ({1}, set(), "%rd0", False)}
    for at in range(1, count + 1):
        guarded, target = rng.random() < 0.6, rng.randrange(1, count + 1)
        a, b, c = (f"%r{rng.randrange(4)}" for _ in range(3))
        onward = {at + 1} if at < count else set()
        text, after, reads, write = rng.choice(
            [(f"add.s32 {a}, {b}, {c}", onward, {b, c}, a)] * 4
            + [(f"bra L{target}", {target} | (onward if guarded else set()), set(), None)] * 4
            + [("ret", onward if guarded else set(), set(), None)]
        )
        lines.append(f"L{at}: {'@%p0 ' * guarded}{text};")
        facts[at] = after, reads | ({"%p0"} if guarded else set()), write, guarded
    return cuwarden.load(samples.ptx("\n".join(lines))).kernel().cfg, facts


def test_edges_follow_the_instructions():
    for cfg, facts in map(random_function, SEEDS):
        steps = {pair for block in cfg.blocks for pair in itertools.pairwise(block.offsets)}
        steps |= {(block.last, cfg.blocks[to].first) for block in cfg.blocks for to in block.successors}
        assert steps == {(at, to) for at, (after, *_) in facts.items() for to in after}


def check_tree(tree, graph, root, blocks):
    parents = {node: parent for node, parent in nx.immediate_dominators(graph, root).items() if node != root}
    for block in blocks:
        above, node = set(), block
        while node in parents:
            above.add(node)
            node = parents[node]
        assert (block in tree) == (block in parents)
        assert tree.immediate(block) == (None if parents.get(block) == root else parents.get(block))
        assert {other for other in blocks if tree.dominates(other, block)} == above


def test_dominators_and_post_dominators():
    for cfg, _ in map(random_function, SEEDS):
        graph = cfg.to_networkx()
        blocks, backwards = list(graph), graph.reverse()
        backwards.add_node("end")
        backwards.add_edges_from(("end", block) for block, way in graph.nodes(data="exit") if way)
        graph.add_edge("start", 0)
        check_tree(cfg.dominators, graph, "start", blocks)
        check_tree(cfg.post_dominators, backwards, "end", blocks)


def cycles(graph):
    return {
        frozenset(each) for each in nx.strongly_connected_components(graph) if graph.subgraph(each).size()
    }


def test_loops():
    irreducible = nested = 0
    for cfg, _ in map(random_function, SEEDS):
        graph = cfg.to_networkx()
        graph = graph.subgraph({0} | nx.descendants(graph, 0))
        regions = {None: (set(graph), 0)}
        regions |= {loop.header: (set(loop.blocks) - {loop.header}, loop.depth) for loop in cfg.loops}
        for header, (inside, depth) in regions.items():
            children = [loop for loop in cfg.loops if loop.parent == header]
            assert {frozenset(loop.blocks) for loop in children} == cycles(graph.subgraph(inside))
            assert all(loop.depth == depth + 1 for loop in children)
        for loop in cfg.loops:
            doors = {to for source, to in graph.in_edges(loop.blocks) if source not in loop.blocks}
            assert set(loop.entries) == doors | ({0} & set(loop.blocks))
            irreducible += loop.irreducible
            nested += loop.depth > 1
        for block in graph:
            assert cfg.loop_depth(block) == sum(block in loop.blocks for loop in cfg.loops)
    assert min(irreducible, nested) >= 5


def test_liveness_and_reaching_definitions():
    registers = [f"%r{number}" for number in range(4)]
    for cfg, facts in map(random_function, SEEDS):
        live, reaching = {at: set() for at in facts}, {at: set() for at in facts}
        reaching[0] = {(register, None) for register in registers}
        for _, (at, (after, reads, write, guarded)) in itertools.product(facts, facts.items()):
            killed = None if guarded else write
            live[at] = reads | {each for to in after for each in live[to] if each != killed}
            for to in after:
                reaching[to] |= {each for each in reaching[at] if each[0] != killed} | {(write, at)}
        for at in facts:
            assert cfg.liveness.before(at) == live[at]
            for register in registers:
                assert cfg.reaching_definitions.at(at, register) == {
                    where for name, where in reaching[at] if name == register
                }


@pytest.mark.parametrize("number", [80, 90, 120])
def test_sass_liveness_follows_from_nvdisasm_reads_and_writes(number):
    """nvdisasm says what each word reads and writes; a naive solver makes life ranges of that."""
    path = small_cubin(number)
    marks = {word: (defs, uses) for _, word, defs, uses in life_ranges_of(path)}
    graphs = [kernel.cfg for kernel in cuwarden.load(path).kernels if not kernel.call_graph.calls]
    assert graphs
    for cfg in graphs:
        live, size = {at: set() for block in cfg.blocks for at in block.offsets}, -1
        while size != (size := sum(map(len, live.values()))):
            for block in reversed(cfg.blocks):
                after = set().union(*(live[cfg.blocks[to].first] for to in block.successors))
                for instruction in reversed(cfg.instructions(block)):
                    defs, uses = marks[instruction.word]
                    after = live[instruction.offset] = uses | (after if instruction.guard else after - defs)
        for block in cfg.blocks:
            for at, ours in cfg.liveness.through(block.id).items():
                assert {each for each in ours if each[0] in "RPU"} == live[at], (cfg.name, hex(at))


def test_values_live_across_a_call_are_live_in_the_callee():
    for kernel in cuwarden.load(nvidia.cubin(nvidia.CASES / "cfi/direct.cu", "sm_90")).kernels:
        for call in kernel.call_graph.calls:
            caller, callee = (kernel.call_graph.functions[name] for name in (call.caller, call.callee))
            needed = caller.liveness.after(call.offset)
            returns = [block for block in callee.blocks if block.exit == "return"]
            assert needed
            assert returns
            assert all(needed <= callee.liveness.before(block.last) for block in returns)


def test_a_long_function_needs_no_recursion():
    body = "".join(f"L{n}: add.s32 %r0, %r0, 1;\n@%p0 bra L{n};\n" for n in range(3000))
    cfg = cuwarden.load(samples.ptx(body + "@%p1 bra L0;\nret;")).kernel().cfg
    assert cfg.dominators.dominates(1, 3000)
    assert cfg.post_dominators.dominates(3000, 1)
    assert len(cfg.loops) == 3000
    assert cfg.liveness.live_in[0] == {"%r0", "%p0", "%p1"}


def test_a_module_s_own_registers_are_live_across_functions():
    before = ".reg .b32 shared;\n.func set() { mov.b32 shared, 1; ret; }"
    kernel = cuwarden.load(samples.ptx("mov.b32 shared, 2;\ncall set;\nret;", before=before)).kernel()
    assert "shared" in kernel.cfg.liveness.after(1)
    assert "shared" in kernel.functions[1].liveness.after(0)
