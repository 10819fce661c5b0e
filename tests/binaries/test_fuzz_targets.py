"""The fuzzer's targets, on seeded mutations and without the fuzzer."""

import contextlib
import random

import pytest

import cuwarden
from fuzz.targets import TARGETS

ROUNDS = {"cubins": 24, "listings": 12}


@pytest.mark.parametrize("name", TARGETS)
def test_mutations_raise_only_our_errors(name):
    target = TARGETS[name]
    seeds, tried = target.seeds(), set()
    target.run(seeds[0], seeds[0])
    for number in range(rounds := ROUNDS.get(name, 60)):
        rng, seed = random.Random(number), seeds[number % len(seeds)]
        tried.add(data := target.mutator(seed)(seed, rng, lambda _, most, rng=rng: rng.randbytes(most)))
        with contextlib.suppress(cuwarden.CuwardenError):
            target.run(seed, data)
    assert len(tried - set(seeds)) > rounds // 2
