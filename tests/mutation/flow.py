"""What the mutators know of a kernel. It shares no code with cuwarden's analyses, so it cannot share their faults."""

import itertools
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Line:
    """One instruction."""

    text: str
    opcode: str
    """With its modifiers."""
    operands: tuple
    guard: str
    defs: frozenset
    uses: frozenset
    role: str
    """pure, copy, load, store, atomic, barrier, branch, exit, call, or other."""
    space: str = ""
    """Of a load or store: global, shared, or empty for any other, and for memory that is only read."""
    target: str = ""
    starts_block: bool = False
    place: object = None
    """Where it lies in the image."""

    @property
    def name(self):
        return self.opcode.partition(".")[0]

    @property
    def computes(self):
        return self.role in ("pure", "copy")


@dataclass(eq=False)
class Kernel:
    name: str
    lines: list
    labels: dict
    """The index of the line at each label."""
    place: object = None

    def successors(self, at):
        line = self.lines[at]
        conditional = line.guard or (line.role == "branch" and len(line.operands) > 1)
        falls = line.role not in ("branch", "exit") or conditional
        found = [at + 1] if falls else []
        found += [self.labels[line.target]] if line.target in self.labels else []
        return [each for each in found if each < len(self.lines)]

    @cached_property
    def reachable(self):
        seen, pending = {0}, [0]
        while pending:
            fresh = set(self.successors(pending.pop())) - seen
            seen |= fresh
            pending += fresh
        return sorted(seen)

    @cached_property
    def needed_after(self):
        """The backward slice: after each line, the registers whose values can reach a store or a branch."""
        before, after, changed = {}, {}, True
        successors = {at: self.successors(at) for at in self.reachable}
        while changed:
            changed = False
            for at in reversed(self.reachable):
                line = self.lines[at]
                needed = after[at] = frozenset().union(*(before.get(each, ()) for each in successors[at]))
                if line.role in _ROOTS or line.defs & needed:
                    needed = (needed if line.guard else needed - line.defs) | line.uses
                if before.get(at) != needed:
                    before[at], changed = needed, True
        return after

    def matters(self, at):
        line = self.lines[at]
        return at in self.needed_after and (line.role in _ROOTS or bool(line.defs & self.needed_after[at]))

    @cached_property
    def sites(self):
        return [at for at in self.reachable if self.matters(at)]

    def earlier_in_block(self, at):
        """The lines before `at` that always run just before it, nearest first."""
        while at and not self.lines[at].starts_block and self.lines[at - 1].role not in _TRANSFERS:
            at -= 1
            yield at

    def other_values(self, at, register):
        """Registers that the block computes before `at` in another way than it computes `register`."""
        makers = {}
        for earlier in itertools.islice(self.earlier_in_block(at), 24):
            for each in self.lines[earlier].defs:
                makers.setdefault(each, self.lines[earlier])
        own = makers.get(register)
        if not own or own.role == "copy":
            return []
        return sorted(
            each
            for each, maker in makers.items()
            if maker.role in ("pure", "load") and not maker.guard and maker.name != own.name
        )

    def depends_on_previous(self, at):
        """Whether the line reads a new value from the one before it, which it would miss if they swapped."""
        if next(self.earlier_in_block(at), None) is None:
            return False
        first, second = self.lines[at - 1 : at + 1]
        plain = first.role == "pure" and second.computes and not first.guard and not second.guard
        return plain and bool(first.defs & second.uses) and not first.defs & second.defs

    def independent_of_previous(self, at):
        if next(self.earlier_in_block(at), None) is None:
            return False
        first, second = self.lines[at - 1 : at + 1]
        return (
            first.computes and second.computes and first.text != second.text and not conflict(first, second)
        )

    def hoist(self, at):
        """The barrier or store that a load can move above with its registers intact, and may then read stale data."""
        load = self.lines[at]
        for earlier in self.earlier_in_block(at) if load.role == "load" and load.space else ():
            line = self.lines[earlier]
            if conflict(line, load) or line.role == "other":
                return None
            # A store through the same register, or to another shared array, may provably not overlap.
            aliases = (
                line.role == "store"
                and line.space == load.space == "global"
                and not line.uses & load.uses - _DESCRIPTORS
            )
            if line.role == "barrier" or aliases:
                return earlier
        return None

    def other_targets(self, at):
        """Labels at which the code plainly differs from that at the branch's own target."""
        if self.lines[at].role != "branch" or self.labels.get(self.lines[at].target) not in self.needed_after:
            return []
        old = self.lines[self.labels[self.lines[at].target]]
        return [
            label
            for label, index in self.labels.items()
            if index in self.needed_after and self.matters(index)
            if self.lines[index].role in ("pure", "load", "store") and self.lines[index].name != old.name
            if old.role != "branch"
        ]


_TRANSFERS = ("branch", "exit", "call")
_ROOTS = (*_TRANSFERS, "store", "atomic", "barrier")
_DESCRIPTORS = frozenset(f"UR{number}" for number in range(80))


def conflict(first, second):
    return bool(first.defs & (second.uses | second.defs) or first.uses & second.defs)


@dataclass(frozen=True)
class Mutant:
    kernel: str
    kind: str
    edit: str
    seed: int

    def __str__(self):
        return f"seed {self.seed}, {self.kind}, {self.kernel}: {self.edit}"


@dataclass(frozen=True)
class Mutated:
    """An image with one mutation in each of the kernels that `mutants` names."""

    data: bytes
    mutants: list
    unconfirmed: list = field(default_factory=list)
    """Left out, because nvdisasm did not read the patched words as intended."""


def at_a_site(mutator):
    """Makes a mutator of kernels from one of lines, which returns None where it does not apply."""

    def mutate(kernel, rng):
        sites = rng.sample(kernel.sites, len(kernel.sites))
        return next(filter(None, (mutator(kernel, at, rng) for at in sites)), None)

    return mutate


def choose(kernels, mutators, seed, limit):
    """Yields (kernel, kind, change) for up to `limit` kernels. Each takes the rarest kind so far that applies."""
    rng, used = random.Random(seed), Counter()
    for kernel in rng.sample(kernels, len(kernels)):
        if used.total() == limit:
            return
        for kind in sorted(rng.sample(list(mutators), len(mutators)), key=used.__getitem__):
            if change := mutators[kind](kernel, rng):
                used[kind] += 1
                yield kernel, kind, change
                break
