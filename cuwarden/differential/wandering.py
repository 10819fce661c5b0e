"""Random changes to a launch, for the few edits that the usual variations do not show."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cuwarden.differential import variations
from cuwarden.differential.build import Build
from cuwarden.isa.model import Immediate
from cuwarden.isa.sass_groups import COMPARISONS
from cuwarden.sanitizer.guess import Fill, Guess, fills_for
from cuwarden.sanitizer.roles import Role, Target

_FEW_VALUES = (Fill("random", 0, 2), Fill("random", 0, 12))
_FLOATS = (0.0, 1.0, -1.0, 2.0, 0.3, -2.7, 37.3)
"""The whole ones tie with data."""


class Wanderer:
    def __init__(self, build: Build) -> None:
        self._build, self.random = build, random.Random(0)
        fields, wiring = build.roles.fields, build.wiring
        self._integers = [each for each in fields if each.is_integer]
        self._floats = [each for each in fields if each.role is Role.FLOAT]
        self._targets = [each for each in build.roles.targets.values() if each.loaded]
        self._blocks = variations.usual_blocks(build)
        operands = (each for site in wiring.sites_of(COMPARISONS) for each in wiring.statement(site).operands)
        tested = (each.value for each in operands if isinstance(each, Immediate))
        self._constants = sorted({each for each in tested if isinstance(each, int) and each > 2})
        options: list[tuple[Callable[[Guess], Guess], int]] = [
            (self._integer, 12 * bool(self._integers)),
            (self._data, 6 * bool(self._targets)),
            (self._float, 2 * bool(self._floats)),
            (self._shape, 2),
        ]
        self._changes = [change for change, weight in options for _ in range(weight)]

    def _integer(self, guess: Guess) -> Guess:
        pick = self.random
        field = pick.choice(self._integers)
        if field.size == 1:  # unless it is declared as a number, it may be a `bool`
            return guess.with_numbers({field.name: pick.randrange(256 if field.dtype == "uint8" else 2)})
        now = int(self._build.guesser.number(field, guess))
        near = (now + 1, max(now - 1, 0), 2 * now, pick.randrange(70), 1 << pick.randrange(12))
        return guess.with_numbers({field.name: pick.choice((*near, *range(4)))})

    def _float(self, guess: Guess) -> Guess:
        return guess.with_numbers({self.random.choice(self._floats).name: self.random.choice(_FLOATS)})

    def _fills(self, target: Target) -> tuple[Fill, ...]:
        if "float" in target.dtype:
            return *fills_for(target), *variations.FLOAT_FILLS
        if target.dtype == "bool" or not variations.is_data(target):
            return *fills_for(target), *_FEW_VALUES[: 1 if target.dtype == "bool" else None]
        fitting = [each for each in self._constants if each < np.iinfo(target.dtype).max]
        around = [
            Fill("random", each - 1, each + 2) for each in self.random.sample(fitting, min(len(fitting), 3))
        ]
        return *fills_for(target), *_FEW_VALUES, *around, variations.whole_range(target)

    def _data(self, guess: Guess) -> Guess:
        target = self.random.choice(self._targets)
        return guess.with_fills({target.name: self.random.choice(self._fills(target))})

    def _shape(self, guess: Guess) -> Guess:
        if self._blocks and self.random.random() < 0.5:
            return replace(guess, block=self.random.choice(self._blocks))
        x, y, z = (self.random.randint(1, 3) if read else 1 for read in self._build.roles.block_axes)
        return replace(guess, grid=self._build.guesser.assumption.grid or (x, y, z))

    def moved(self, guess: Guess) -> Guess:
        """With one to three of its numbers, buffers and sides changed."""
        for change in self.random.choices(self._changes, k=self.random.choice((1, 1, 2, 3))):
            guess = change(guess)
        return guess
