"""Which instruction feeds which in a kernel's listing, and what follows from that.

A register's producer is taken to be its last writer in listing order. That is wrong where paths join, and is good
enough to aim launches and to guess a type.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from cuwarden.emulator.semantics import Operation
from cuwarden.isa.abi import USER_BANK
from cuwarden.isa.model import Address, Constant, Statement
from cuwarden.isa.sass_groups import (
    BIT_TESTS,
    COMPARISONS,
    GLOBAL_ATOMICS,
    GLOBAL_STORES,
    SHARED_LOADS,
    SHARED_STORES,
    TENSOR_PRODUCTS,
    equals,
    float_formats,
    float_operand,
    float_result,
    is_copy,
    multiplied_type,
    starts_division,
)
from cuwarden.sanitizer.subject import Subject

_FURTHEST = 4
"""In instructions, along a chain of uses."""
_UNKNOWN = Statement("")

Register = tuple[str, int]


def written_by(operation: Operation) -> Iterator[Register]:
    return ((use.file, use.first + word) for use in operation.writes for word in range(use.words))


def read_by(operation: Operation) -> Iterator[tuple[int, Register]]:
    """Each with the position of its operand. The guard is at -1."""
    for use in operation.reads:
        if use.file in ("R", "P"):
            yield from ((use.position, (use.file, use.first + word)) for word in range(use.words))


def is_address(statement: Statement, position: int) -> bool:
    return position >= 0 and isinstance(statement.operands[position], Address)


class Wiring:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.operations = {site: each for site, each in subject.code.items() if each and each.statement}
        self.inputs: dict[int, list[tuple[int, int]]] = {}
        """By site, the position and the producer of each register that it reads."""
        self._users: dict[int, list[int]] = defaultdict(list)
        self.readers: dict[int, list[int]] = defaultdict(list)
        """By byte of the parameters, the instructions that compute with the word there."""
        last: dict[Register, int] = {}
        held: dict[Register, int] = {}
        for site, operation in self.operations.items():
            statement, registers = self.statement(site), list(read_by(operation))
            self.inputs[site] = [(position, last[each]) for position, each in registers if each in last]
            for _, producer in self.inputs[site]:
                self._users[producer].append(site)
            words = [held[each] for _, each in registers if each in held]
            for use in (each for each in operation.reads if each.file == "c0"):
                words += (use.first + 4 * word - subject.parameter_base for word in range(use.words))
            results = list(written_by(operation))
            for each in results:
                last[each] = site
                held.pop(each, None)
            if is_copy(statement) and len(words) == len(results):
                held.update(zip(results, words, strict=True))
            else:
                for word in words:
                    self.readers[word].append(site)

    def statement(self, site: int) -> Statement:
        operation = self.operations.get(site)
        return operation.statement if operation and operation.statement else _UNKNOWN

    def opcode(self, site: int) -> str:
        return self.statement(site).opcode

    def sites_of(self, opcodes: Collection[str]) -> list[int]:
        return [site for site in self.operations if self.opcode(site) in opcodes]

    def onward(self, sites: Collection[int], steps: int = _FURTHEST) -> Iterator[Collection[int]]:
        """Some instructions, then those that read their results, and so on."""
        for _ in range(steps):
            yield sites
            sites = {user for site in sites for user in self._users.get(site, ())}

    def uses_of(self, byte: int) -> Counter[tuple[int, str]]:
        """What is done with a word of the parameters: opcodes, each with its distance from the word."""
        near = enumerate(self.onward(self.readers.get(byte, ())))
        return Counter({(distance, self.opcode(site)) for distance, sites in near for site in sites})

    def stored_type(self, site: int) -> str | None:
        """Of the floats that a store writes, where the arithmetic before it tells."""
        statement = self.statement(site)
        if formats := float_formats(statement):  # an atomic says so itself
            return formats[0]
        sites = [
            at
            for position, at in self.inputs.get(site, ())
            if position >= 0 and not is_address(statement, position)
        ]
        for _ in range(_FURTHEST):
            if found := next(filter(None, (float_result(self.statement(each)) for each in sites)), None):
                return found
            if staged := [each for each in sites if self.opcode(each) in SHARED_LOADS]:
                earlier = [each for each in self.sites_of(SHARED_STORES) if each < min(*staged, site)]
                return (
                    self.stored_type(earlier[-1]) if earlier and self.opcode(site) in GLOBAL_STORES else None
                )
            sites = [at for each in sites if is_copy(self.statement(each)) for _, at in self.inputs[each]]
        return None

    def _used_as(self, site: int) -> tuple[str | None, bool]:
        """The float type of an instruction's result, and whether that goes to shared memory."""
        sites, staged = self._users.get(site, []), self.opcode(site) in SHARED_STORES
        for _ in range(_FURTHEST):
            if found := next(filter(None, (float_operand(self.statement(each)) for each in sites)), None):
                return found, False
            staged |= any(self.opcode(each) in SHARED_STORES for each in sites)
            sites = [user for each in sites if is_copy(self.statement(each)) for user in self._users[each]]
        return None, staged

    @functools.cached_property
    def _staged_type(self) -> str | None:
        """What the tensor cores multiply, or else what most reads of shared memory give."""
        multiplied = Counter(map(multiplied_type, map(self.statement, self.sites_of(TENSOR_PRODUCTS))))
        types = multiplied or Counter(self._used_as(site)[0] for site in self.sites_of(SHARED_LOADS))
        return types.most_common(1)[0][0] if types else None

    def loaded_type(self, site: int) -> str | None:
        dtype, staged = self._used_as(site)
        return self._staged_type if staged else dtype

    def constant_reads(self) -> Iterator[tuple[int, str | None]]:
        """The bytes of the user's constant bank that instructions name, each with its type if that is a float."""
        for site in self.operations:
            statement = self.statement(site)
            for each in statement.operands:
                if isinstance(each, Constant) and each.bank == USER_BANK:
                    yield (
                        each.offset,
                        self.loaded_type(site) if is_copy(statement) else float_operand(statement),
                    )

    @functools.cached_property
    def arithmetic(self) -> Counter[str]:
        """The mnemonics of the instructions that give floats."""
        own = map(self.statement, self.operations.keys() - self.dividing)
        return Counter(each.mnemonic for each in own if float_result(each))

    @functools.cached_property
    def tests(self) -> list[int]:
        """The comparisons, and the tests of bits such as `flags & 4` and `(size_t) p % 16`."""
        masking = self.sites_of(BIT_TESTS)
        on_bits = (
            site for site in masking if any(file == "P" for file, _ in written_by(self.operations[site]))
        )
        return sorted((*self.sites_of(COMPARISONS), *on_bits))

    @functools.cached_property
    def ladders(self) -> list[list[int]]:
        """Tests of one value for 0, 4, 8 and so on, by which `ptxas` indexes an array that it keeps in registers."""
        by_value = defaultdict[int, dict[int, int]](dict)
        for site in self.tests:
            if (constant := equals(self.statement(site))) is not None and self.inputs[site]:
                by_value[self.inputs[site][0][1]][constant] = site
        return [
            list(own.values())
            for own in by_value.values()
            if len(own) > 1
            and any(sorted(own) == list(range(0, size * len(own), size)) for size in (2, 4, 8))
        ]

    @property
    def rounds(self) -> bool:
        atomics = map(self.statement, self.sites_of(GLOBAL_ATOMICS))
        return bool(self.arithmetic) or any(map(float_formats, atomics))

    @functools.cached_property
    def dividing(self) -> frozenset[int]:
        """The floats within integer divisions: each divisor and its reciprocal."""
        starts = [site for site in self.operations if starts_division(self.statement(site))]
        return frozenset(site for sites in self.onward(starts, 2) for site in sites)

    @functools.cached_property
    def failures(self) -> frozenset[int]:
        """What runs only on the way to a trap. An assertion has its line's number there, which any edit may move."""
        sites = self.subject.sites
        return frozenset(
            site for block in sites.kernel.results if sites.stops(block) for site in sites.of_block(block)
        )

    @functools.cached_property
    def helpers(self) -> frozenset[int]:
        """The compiler's own subroutines, such as the slow path of a division."""
        loaded, section = self.subject.program.loaded, self.subject.section
        symbols = (self.subject.cubin.symbols[each] for each in self.subject.cubin.functions[section])
        return frozenset(
            loaded.addresses[section] + offset
            for each in symbols
            if "$__internal" in each.name or "__cuda_sm" in each.name
            for offset in range(each.value, each.value + each.size, 16)
        )
