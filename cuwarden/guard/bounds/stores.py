"""The stores to the stack whose index comes from input, and which nothing keeps within the frame."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cuwarden.analysis.control import Literal
from cuwarden.binaries.attributes import Attribute
from cuwarden.guard.bounds.guards import Guards
from cuwarden.guard.bounds.indices import Indices, Solved, bases
from cuwarden.guard.bounds.slices import Slice
from cuwarden.ir import sums
from cuwarden.ir.types import I32
from cuwarden.isa import abi
from cuwarden.program.sass_module import SassModule
from cuwarden.program.targets.definitions import MASK, Source
from cuwarden.program.targets.model import Exposure, Place, worst
from cuwarden.program.targets.pointer_stores import pointer_stores
from cuwarden.program.targets.program import Program

_LARGEST_STACK = 512 << 10
_NEARBY = 48  # runs of straight code
_MOST_SUSPECTS = 8  # in one function

_Store = tuple[Place, list[Source]]
"""An instruction, and the terms of its address."""
_Overrun = tuple[int, Exposure]
Seen = dict[Hashable, _Overrun | None]
"""What was found in the kernels that have been looked into."""


class StackStore(NamedTuple):
    place: Place
    function: str
    exposure: Exposure


def _frame_size(program: Program, function: Place) -> int:
    cubin = program.cubin
    return max(
        cubin.figures.get((Attribute.FRAME_SIZE, each), 0) for each in cubin.functions[function.section]
    )


def _room(code: Slice, function: Place, address: int) -> int:
    """The size of the frame, if the address is in the function's own."""
    is_own = bases(code, address) == {code.leaves.frame(function)}
    return (is_own and _frame_size(code.program, function)) or _LARGEST_STACK


def _address(code: Slice, store: _Store) -> int:
    """Without its constant, which no input can change."""
    place, terms = store
    return sums.split(code.graph, sums.add(code.graph, I32, [(code.read(place, each), 1) for each in terms]))[
        0
    ]


def _is_foreign(code: Slice, address: int) -> bool:
    """Whether it comes from a generic pointer that is not seen to lead to the stack.

    A strong store through any such pointer has a branch for the stack, which takes off the base of the local window.
    """
    leaves, found, terms = code.leaves, bases(code, address), sums.as_sum(code.graph, address).terms
    is_converted = any(factor == MASK and term in leaves.unknown for term, factor in terms)
    return leaves.frames.isdisjoint(found) and (is_converted or not found.isdisjoint(leaves.inputs))


def _inputs(solved: Solved, function: Place, address: int, known: Sequence[Literal]) -> list[Exposure]:
    indices, inputs = Indices(solved, known, _room(solved.code, function, address)), solved.code.leaves.inputs
    return [inputs[each] for each in indices.unlimited(address, trusts_relations=True) if each in inputs]


def _suspects(program: Program, function: Place, stores: Sequence[_Store]) -> list[_Store]:
    """From the nearby code alone, since guards are most of the work. Unrolling repeats an address many times."""
    code, addresses = Slice(program, _NEARBY), dict[int, _Store]()
    for store in stores:
        addresses.setdefault(_address(code, store), store)
    addresses = {each: store for each, store in addresses.items() if not _is_foreign(code, each)}
    guards = Guards(code)
    driven = list(filter(Solved(code, addresses, guards.on_latches).reads_input, addresses))
    solved = Solved(code, driven, guards.on_latches)
    wide = islice((each for each in driven if _inputs(solved, function, each, ())), _MOST_SUSPECTS)
    near = {each: guards.nearest(addresses[each][0]) for each in wide}
    solved = Solved(code, [*near, *(test for known in near.values() for test, _ in known)], guards.on_latches)
    return [addresses[each] for each, known in near.items() if _inputs(solved, function, each, known)]


def _first_overrun(program: Program, function: Place, stores: Sequence[_Store]) -> _Overrun | None:
    guards = Guards(code := Slice(program))
    suspects = [
        (store[0], _address(code, store), guards.required(store[0]))
        for store in _suspects(program, function, stores)
    ]
    needed = (node for _, address, known in suspects for node in (address, *(test for test, _ in known)))
    solved = Solved(code, needed, guards.on_ways)
    for place, address, known in suspects:
        if exposures := _inputs(solved, function, address, known):
            return place.offset, worst(*exposures)
    return None


def _likeness(program: Program, function: Place) -> Hashable:
    """Equal for kernels with the same code, as instances of a template and builds for close architectures often are."""
    module, cubin = program.module, program.cubin
    if not (isinstance(module, SassModule) and program.is_kernel(function)):
        return object()  # its callers matter, so it is like no other
    code, _ = module.links.digests(function.section)
    return code, abi.driver_words(cubin.arch), _frame_size(program, function)


def stack_stores(program: Program, sections: Sequence[int], seen: Seen) -> Iterator[StackStore]:
    """The first of each function. The compiler's own helpers are no part of the program that anyone can mend."""
    for section in sections:
        by_function = defaultdict(list)
        for offset, terms in pointer_stores(program.module, section):
            by_function[program.owner(Place(section, offset))].append((Place(section, offset), terms))
        for function, stores in by_function.items():
            if "__internal_" in (name := program.name(function)):
                continue
            if (key := _likeness(program, function)) not in seen:
                seen[key] = _first_overrun(program, function, stores)
            if found := seen[key]:
                yield StackStore(Place(section, found[0]), name, found[1])
