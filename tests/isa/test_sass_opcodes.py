from collections import Counter

import numpy as np
import pytest

from cuwarden.isa.arch import Arch
from cuwarden.isa.sass_opcodes import census, mnemonic, opcode_names
from cuwarden.isa.sass_table import ROWS
from tests.isa import oracle

NUMBERS = [75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 107, 110, 120, 121]


def halves(words):
    return np.frombuffer(oracle.pack(words), "<u8").reshape(-1, 2).T


@pytest.mark.parametrize("number", [80, 120])
def test_census_of_a_real_cubin(number):
    cubins = sorted(oracle.library_cubins("nvjpeg", number), key=lambda path: path.stat().st_size)
    listed = oracle.INSTRUCTION.findall(oracle.listing("nvdisasm", "-c", cubins[5]))
    assert len(listed) > 500
    expected = Counter(oracle.mnemonic_of(text) for _, text in listed)
    assert census(*halves(oracle.code_words(cubins[5])), Arch(number)) == expected


@pytest.mark.parametrize(
    "number", [n if n == 100 else pytest.param(n, marks=pytest.mark.large) for n in NUMBERS]
)
def test_names_of_words_that_the_sweep_did_not_try(number):
    arch = Arch(number)
    words = oracle.random_words(range(4096), seed=2, count=4) + oracle.random_words(opcode_names(arch), 3, 20)
    texts, _ = oracle.disassemble(words, f"SM{number}{'a' * (number >= 90)}")
    expected = {word: oracle.mnemonic_of(text) for word, text in texts.items()}
    assert len(set(expected.values())) > 100
    assert {word: mnemonic(word, arch) for word in texts} == expected
    assert census(*halves(texts), arch) == Counter(expected.values())


def test_unnamed_opcodes_are_counted_by_number():
    unnamed_variant = 0x5EA | 1 << 73
    counts = census(*halves([0x001, 0x918, 0x918, unnamed_variant]), Arch(100))
    assert counts == {"NOP": 2, "0x001": 1, "0x5ea": 1}
    assert mnemonic(unnamed_variant, Arch(100)) == "0x5ea"
    assert census(*halves([0x918]), Arch(70)) == {"0x918": 1}
    assert census(*halves([]), Arch(80)) == {}


def test_every_row_of_effects_is_a_real_mnemonic():
    variants = [
        0x224 | 1 << 76,
        0x221 | 1 << 81,
        0x223 | 1 << 81,
        0x254 | 1 << 81,
        0x255 | 1 << 81,
        0x5EA | 1 << 72,
        0x5EA | 1 << 63,
    ]
    names = {name for number in NUMBERS for name in opcode_names(Arch(number)).values()}
    names |= {mnemonic(word, Arch(number)) for word in variants for number in NUMBERS}
    assert set(ROWS) <= names
