"""Seeded mutators of cubins. A change is a description and a list of patches.

The bit positions were seen on sm_80, sm_90 and sm_120 with CUDA 13.5. None is trusted: each patch states the
text that it means, and a mutant is kept only if nvdisasm reads the patched words so.
"""

import random
import re
from dataclasses import dataclass

from cuwarden.isa.arch import Arch
from cuwarden.toolchain import nvdisasm
from tests.mutation.flow import Mutant, Mutated, at_a_site, choose
from tests.mutation.listing import plain, read

__all__ = ["HARMFUL", "HARMLESS", "change_data", "mutate", "read"]

_GUARD, _STALL, _WAITS, _REUSE = 12, 105, 116, 122
_NOP = 0x000FC000000000000000000000007918
_MAX_THREADS = b"\x04\x05\x0c\x00"


@dataclass(frozen=True)
class Patch:
    offset: int
    value: int
    text: str | None = None
    """What the word must disassemble to, with a branch's target as its distance. None for data."""
    size: int = 16


def _set(value, low, count, field):
    mask = (1 << count) - 1
    return value & ~(mask << low) | (field & mask) << low


def _patched(line, text, *fields):
    """Each field is (first bit, width, value)."""
    value = line.place.value
    for field in fields:
        value = _set(value, *field)
    return f"{line.text} -> {text}", [Patch(line.place.offset, value, _by_distance(line, text))]


def _by_distance(line, text):
    """For a branch that keeps its target, any distance will do: its field is not touched."""
    return re.sub(r"`\(.*\)", "<same>", text)


def _with_operand(line, index, operand):
    operands = [*line.operands[:index], operand, *line.operands[index + 1 :]]
    return f"{line.text.partition(line.opcode)[0]}{line.opcode} {', '.join(operands)}"


def _sources(line):
    """The operands that are data, not predicates."""
    return [each for each in line.operands[1:] if not re.fullmatch(r"!?U?P[T\d]", each)]


def _distinct(line):
    """With equal or zero operands, different operations can agree."""
    first, second, *_ = [*_sources(line), "RZ", "RZ"]
    return first != second and not re.search(r"RZ\b", first + " " + second)


def _by_table(table):
    """Rows are (pattern of the text, replacement, fields to set)."""

    @at_a_site
    def mutate(kernel, at, rng):
        line = kernel.lines[at]
        rows = [row for row in table if re.search(row[0], line.text)]
        if rows and line.role != "other" and (line.role != "pure" or _distinct(line)):
            old, new, *fields = rng.choice(rows)
            return _patched(line, re.sub(old, new, line.text, count=1), *fields)
        return None

    return mutate


@at_a_site
def constant(kernel, at, rng):
    line, word = kernel.lines[at], kernel.lines[at].place
    if line.role in ("load", "store") and line.space and 0 < (old := word.bits(40, 24)) < 1 << 22:
        return _patched(line, line.text.replace(f"+{old:#x}]", f"+{old + 16:#x}]"), (40, 24, old + 16))
    old = word.bits(32, 32)
    if line.role == "pure" and f"{old:#x}" in line.operands and old < 1 << 30 and _distinct(line):
        plain_product = line.opcode in ("IMAD", "IMAD.WIDE") and old & (old - 1) and old & (old + 1)
        if line.name in ("IADD3", "IADD", "VIADD", "ISETP") or plain_product:
            text = _with_operand(line, line.operands.index(f"{old:#x}"), f"{old + 1:#x}")
            return _patched(line, text, (32, 32, old + 1))
    return None


@at_a_site
def operand_replaced(kernel, at, rng):
    line = kernel.lines[at]
    if line.role == "store" and line.space and not re.search(r"\.(64|128)", line.opcode):
        index, low = 1, 32
    elif line.opcode in ("IADD3", "IMAD", "FADD", "FMUL", "FFMA") and _distinct(line):
        index, low = 1, 24
    else:
        return None
    old = f"R{line.place.bits(low, 8)}"
    others = [each for each in kernel.other_values(at, old) if each[0] == "R"]
    if line.operands[index] != old or not others:
        return None
    new = rng.choice(others)
    return _patched(line, _with_operand(line, index, new), (low, 8, int(new[1:])))


@at_a_site
def operands_swapped(kernel, at, rng):
    line = kernel.lines[at]
    first, second = line.place.bits(24, 8), line.place.bits(32, 8)
    both = rf"\bR{first}, R{second}\b(?=, !?P)"
    ordered = re.match(r"F?SEL$|[IF]SETP\.[LG][TE]", line.opcode) and not re.search(r"[-|]|\.64", line.text)
    if ordered and first != second and re.search(both, line.text):
        return _patched(
            line, re.sub(both, f"R{second}, R{first}", line.text), (24, 8, second), (32, 8, first)
        )
    return None


@at_a_site
def negation(kernel, at, rng):
    line = kernel.lines[at]
    if line.opcode in ("IADD3", "FADD") and re.fullmatch(r"-?R\d+", old := line.operands[1]):
        new = old[1:] if old[0] == "-" else f"-{old}"
        return _patched(line, _with_operand(line, 1, new), (72, 1, old[0] != "-"))
    return None


@at_a_site
def guard_flipped(kernel, at, rng):
    line = kernel.lines[at]
    if line.guard and line.role != "other":
        new = line.guard[1:] if line.guard[0] == "!" else f"!{line.guard}"
        return _patched(line, line.text.replace(line.guard, new, 1), (_GUARD + 3, 1, new[0] == "!"))
    return None


@at_a_site
def guard_dropped(kernel, at, rng):
    line = kernel.lines[at]
    if line.guard and (line.role in ("branch", "exit", "atomic") or (line.role == "store" and line.space)):
        return _patched(line, line.text.partition(" ")[2], (_GUARD, 4, 7))
    return None


def _deleted(role):
    @at_a_site
    def mutate(kernel, at, rng):
        line = kernel.lines[at]
        if line.role == role and (line.space or role != "store"):
            kept = [(low, count, line.place.bits(low, count)) for low, count in ((_STALL, 5), (_WAITS, 6))]
            return _patched(line, "NOP", (0, 128, _NOP), *kept)
        return None

    return mutate


@at_a_site
def branch_retargeted(kernel, at, rng):
    line, labels = kernel.lines[at], kernel.other_targets(at)
    if not labels or line.opcode != "BRA":
        return None
    label = rng.choice(labels)
    distance = 16 * (kernel.labels[label] - at - 1)
    quarter = distance // 4
    split = Arch.parse(kernel.place.arch).number >= 90
    fields = [(16, 8, quarter), (34, 48, quarter >> 8)] if split else [(34, 48, quarter)]
    return _patched(line, re.sub(r"`\(.*\)", f"<{distance}>", line.text), *fields)


def _patient(value):
    """With the longest stall and no operand reuse, so that the old schedule's timing is not relied on."""
    return _set(_set(value, _STALL, 5, 15), _REUSE, 4, 0)


def _moved(kernel, at, above):
    """The moved line also waits for every scoreboard that the lines it passes waited for."""
    if not above or kernel.lines[above].starts_block or "`" in kernel.lines[above - 1].text:
        return None
    old = kernel.lines[above - 1 : at + 1]
    new = [old[0], old[-1], *old[1:-1]]
    values = [_patient(each.place.value) for each in new]
    for each in old[1:]:
        values[1] |= each.place.bits(_WAITS, 6) << _WAITS
    patches = [
        Patch(slot.place.offset, value, each.text) for slot, value, each in zip(old, values, new, strict=True)
    ]
    return f"{old[-1].text} moved above {old[1].text}", patches


@at_a_site
def dependent_swapped(kernel, at, rng):
    return kernel.depends_on_previous(at) and _moved(kernel, at, at - 1)


@at_a_site
def load_hoisted(kernel, at, rng):
    above = kernel.hoist(at)
    return above is not None and _moved(kernel, at, above)


@at_a_site
def independent_swapped(kernel, at, rng):
    settled = at > 1 and kernel.lines[at - 2].computes
    return settled and kernel.independent_of_previous(at) and _moved(kernel, at, at - 1)


def attribute_changed(kernel, rng):
    image = kernel.place
    info, shared = (image.sections.get(f".nv.{kind}.{kernel.name}") for kind in ("info", "shared"))
    at = image.data.find(_MAX_THREADS, info.offset, info.offset + info.size)
    if at >= 0:
        old = int.from_bytes(image.data[at + 4 : at + 8], "little")
        return f"max threads {old} -> {old // 2 or 2}", [Patch(at + 4, old // 2 or 2, size=4)]
    if shared and shared.size > 1024 + 16:  # sm_90 and later reserve the first 1,024 bytes
        return f"shared memory {shared.size} -> {shared.size - 16}", [
            Patch(shared.header + 32, shared.size - 16, size=8)
        ]
    return None


def _renamed(kernel, letter, width, mapping):
    patches = []
    for line in kernel.lines:
        text = re.sub(
            rf"\b{letter}(\d+)", lambda old: f"{letter}{mapping.get(int(old[1]), old[1])}", line.text
        )
        if text != line.text:
            lows = kernel.place.fields.get((letter, line.place.bits(0, 12)), ())
            olds = {low: line.place.bits(low, width) for low in lows}
            patches += _patched(
                line, text, *((low, width, mapping.get(old, old)) for low, old in olds.items())
            )[1]
    moved = [f"{letter}{old} -> {letter}{new}" for old, new in mapping.items() if old != new]
    return patches and (f"{', '.join(moved[:4])} and so on", patches)


def _has(kernel, pattern):
    return any(re.match(pattern, line.opcode) for line in kernel.lines)


def registers_renamed(kernel, rng):
    """Shuffles aligned groups of four, which keeps pairs, vectors and banks. R0 to R3 stay, for R1 is the stack's."""
    if _has(
        kernel, r"CALL\.ABS|.*MMA\.\d|.GMMA|.*\.256|[LS][DT]TM"
    ):  # the ABI; operands of over four registers
        return None
    used = {int(each[1:]) for line in kernel.lines for each in line.defs | line.uses if each[0] == "R"}
    groups = list(range(1, (max(used, default=0) + 1) // 4))
    shuffled = zip(groups, rng.sample(groups, len(groups)), strict=True)
    return _renamed(
        kernel, "R", 8, {4 * old + lane: 4 * new + lane for old, new in shuffled for lane in range(4)}
    )


def predicates_renamed(kernel, rng):
    if _has(kernel, r"CALL\.ABS|P2R|R2P"):  # these name predicates by position
        return None
    return _renamed(kernel, "P", 3, dict(enumerate(rng.sample(range(7), 7))))


_CODES = {"LT": 1, "EQ": 2, "LE": 3, "GT": 4, "NE": 5, "GE": 6}
_COMPARISONS = [
    ("LT", "LE"),
    ("LE", "LT"),
    ("GT", "GE"),
    ("GE", "GT"),
    ("EQ", "NE"),
    ("NE", "EQ"),
    ("GE", "LT"),
]
HARMFUL = {
    "constant": constant,
    "comparison": _by_table(
        [(rf"\b([IF]SETP)\.{old}(?=U?\.)", rf"\1.{new}", (76, 3, _CODES[new])) for old, new in _COMPARISONS]
    ),
    "opcode": _by_table(
        [
            (r"\bFMUL(?= R\d+, R\d+, R\d+$)", "FADD", (0, 12, 0x221), (84, 3, 0)),
            (r"\bFADD(?= R\d+, R\d+, R\d+$)", "FMUL", (0, 12, 0x220), (84, 3, 4)),
            (r"(LOP3\.LUT .*RZ), 0xc0,", r"\1, 0xfc,", (72, 8, 0xFC)),
            (r"(LOP3\.LUT .*RZ), 0xfc,", r"\1, 0xc0,", (72, 8, 0xC0)),
            (r"(MNMX.*), PT$", r"\1, !PT", (90, 1, 1)),
            (r"(MNMX.*), !PT$", r"\1, PT", (90, 1, 0)),
        ]
    ),
    "rounding": _by_table([(r"\b(FADD|FMUL|FFMA) ", r"\1.RZ ", (78, 2, 3))]),
    "signedness": _by_table([(r"\b(ISETP\.[LG][TE])(?=\.(AND|OR) )", r"\1.U32", (73, 1, 0))]),
    "width": _by_table([(r"\b(STG\.E|STS)(\.U16)? ", r"\1.U8 ", (73, 3, 0))]),
    "negation": negation,
    "operand replaced": operand_replaced,
    "operands swapped": operands_swapped,
    "guard flipped": guard_flipped,
    "guard dropped": guard_dropped,
    "store deleted": _deleted("store"),
    "barrier deleted": _deleted("barrier"),
    "atomic deleted": _deleted("atomic"),
    "branch retargeted": branch_retargeted,
    "dependent swapped": dependent_swapped,
    "load hoisted": load_hoisted,
    "attribute": attribute_changed,
}
HARMLESS = {
    "registers renamed": registers_renamed,
    "predicates renamed": predicates_renamed,
    "independent swapped": independent_swapped,
}


def _reads_as(patch, text, position):
    """`text` is that of the word at `position` in a batch, where a target is printed as an offset in the batch."""
    stem, target = re.fullmatch(r"(.*?)(?:<(.*)>)?", patch.text).groups()
    if text is None or target is None:
        return text is not None and plain(text) == stem
    found = re.fullmatch(rf"{re.escape(stem)}(-?0x[0-9a-f]+)", plain(text))
    return bool(found) and (
        target == "same" or (int(found[1], 16) - 16 * position - 16 - int(target)) % 2**32 == 0
    )


def _applied(image, patches):
    data = bytearray(image.data)
    for patch in patches:
        data[patch.offset : patch.offset + patch.size] = patch.value.to_bytes(patch.size, "little")
    return bytes(data)


def mutate(image, mutators, seed, limit=None):
    """One mutation in each of up to `limit` kernels. `mutators` is `HARMFUL`, `HARMLESS` or a part of one."""
    chosen = list(choose(image.kernels, mutators, seed, limit))
    words = [patch for _, _, (_, patches) in chosen for patch in patches if patch.text]
    texts = nvdisasm.disassemble([patch.value for patch in words], Arch.parse(image.arch)) if words else []
    misread = {
        patch: text
        for position, (patch, text) in enumerate(zip(words, texts, strict=True))
        if not _reads_as(patch, text, position)
    }
    kept, mutants, unconfirmed = [], [], []
    for kernel, kind, (said, patches) in chosen:
        if wrong := next((each for each in patches if each in misread), None):
            unconfirmed.append(Mutant(kernel.name, kind, f"meant {wrong.text}, got {misread[wrong]}", seed))
        else:
            kept += patches
            mutants.append(Mutant(kernel.name, kind, said, seed))
    return Mutated(_applied(image, kept), mutants, unconfirmed)


def change_data(image, seed):
    """Changes one byte of `__constant__` data. Each kernel whose slice reads at that offset is a mutant."""
    readers = {}
    for kernel in image.kernels:
        for at in kernel.sites:
            for offset in re.findall(r"c\[0x3\]\[(?:U?R\w+\+?)?(0x[0-9a-f]+)?\]", kernel.lines[at].text):
                readers.setdefault(int(offset or "0", 16), {})[kernel.name] = None
    bank = image.sections.get(".nv.constant3")
    offsets = sorted(each for each in readers if bank and each < bank.size)
    if not offsets:
        return Mutated(image.data, [])
    offset = random.Random(seed).choice(offsets)
    patch = Patch(bank.offset + offset, image.data[bank.offset + offset] ^ 1, size=1)
    mutants = [Mutant(name, "data", f"c[0x3][{offset:#x}] ^= 1", seed) for name in readers[offset]]
    return Mutated(_applied(image, [patch]), mutants)
