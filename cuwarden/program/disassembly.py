"""Turns SASS words into statements, disassembling each distinct word once."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence

from cuwarden.errors import ParseError
from cuwarden.isa import word as words
from cuwarden.isa.arch import Arch
from cuwarden.isa.model import Keyword, Statement
from cuwarden.parsers.sass import parse_statement
from cuwarden.program.cache import Cache
from cuwarden.program.module import digest
from cuwarden.toolchain import nvdisasm, programs

ILLEGAL = "ILLEGAL"
"""The opcode given to a word that `nvdisasm` rejects. It is in no table, so it may do anything."""

_REMEMBERED = 400_000
_known: dict[tuple[Arch, str], dict[int, Statement]] = {}


def _keys(section: Sequence[int], arch: Arch) -> list[int]:
    """Words that differ only in scheduling bits or in a branch distance are one statement."""
    opcode, relative = words.OPCODE_MASK, words.PC_RELATIVE
    return [
        words.without_displacement(each, arch) if each & opcode in relative else each
        for each in map(words.OPERATION_MASK.__and__, section)
    ]


def _parse(text: str | None, key: int) -> Statement:
    try:
        return parse_statement(text, key) if text else Statement(ILLEGAL, (), (Keyword(f"{key:#x}"),))
    except ParseError:
        return Statement(ILLEGAL, (), (Keyword(f"{key:#x}"),))


def disassemble(
    sections: Iterable[Sequence[int]],
    arch: Arch,
    cache: Cache | None,
    meanwhile: Callable[[], object] = lambda: None,
) -> list[list[Statement]]:
    """Starts `nvdisasm` at most once. A PC-relative operand comes back as a meaningless number.

    The program takes half a second to start, in which the grammar is loaded and `meanwhile` is called.
    """
    tool = programs.identity("nvdisasm")
    if sum(map(len, _known.values())) > _REMEMBERED:
        _known.clear()
    known = _known.setdefault((arch, tool), {})
    keyed, wanted = [], {}
    for section in sections:
        keyed.append(_keys(section, arch))
        samples = dict(zip(keyed[-1], section, strict=True))
        if not samples.keys() <= known.keys():
            name = digest(tool, str(arch), b"".join(word.to_bytes(words.SIZE, "little") for word in section))
            wanted[name] = samples

    texts: dict[int, str | None] = {}
    for name, stored in (cache.get(wanted) if cache and wanted else {}).items():
        texts.update(zip(wanted.pop(name), json.loads(stored), strict=True))
    # A sample keeps its scheduling bits, since nvdisasm rejects some values of them.
    missing = {key: word for samples in wanted.values() for key, word in samples.items() if key not in texts}
    if missing:
        batch = [key | word & ~words.OPERATION_MASK for key, word in missing.items()]
        texts.update(
            zip(
                missing,
                nvdisasm.disassemble(batch, arch, lambda: (_parse("NOP", 0), meanwhile())),
                strict=True,
            )
        )
    if cache and wanted:
        lines = {name: [texts[key] for key in samples] for name, samples in wanted.items()}
        cache.put({name: json.dumps(each).encode() for name, each in lines.items() if None not in each})
    # A rejection may be the sample's scheduling bits alone, so it is not remembered for other words.
    fresh = {key: _parse(text, key) for key, text in texts.items() if key not in known}
    known.update((key, statement) for key, statement in fresh.items() if statement.opcode != ILLEGAL)
    return [[known.get(key) or fresh[key] for key in keys] for keys in keyed]
