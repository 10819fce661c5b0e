"""Seeded mutators of PTX text as nvcc writes it. A change is a description and a list of (span, new text)."""

import random
import re
from dataclasses import dataclass

from tests.mutation.flow import Kernel, Line, Mutant, Mutated, at_a_site, choose

_ENTRY = re.compile(r"^(?:\.visible |\.weak )?\.entry ([\w$]+)\([^{;]*\{", re.MULTILINE)
_PIECE = re.compile(r"\s*(?://[^\n]*|\.loc\s[^\n]*|(?P<brace>[{}])|(?P<label>[\w$]+):|(?P<statement>[^;]+;))")
_STATEMENT = re.compile(r"(?:@(!?[%\w]+)\s+)?([\w.:]+)\s*(.*);", re.DOTALL)
_OPERAND = re.compile(r"(?:\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s])+")
_NUMBERED = re.compile(r"%(?:p|rs|r|rd|f|fd)\d+\b")
_PURE = """add sub mul mad fma div rem neg abs min max and or xor not shl shr shf setp selp cvt bfe bfi prmt popc clz
brev sqrt rsqrt rcp ex2 lg2 sin cos copysign"""
_ROLES = {
    **dict.fromkeys(_PURE.split(), "pure"),
    **{"mov": "copy", "cvta": "copy", "ld": "load", "st": "store", "atom": "atomic", "red": "atomic"},
    **{"bra": "branch", "brx": "exit", "ret": "exit", "exit": "exit", "trap": "exit", "call": "call"},
}
_NO_RESULT = ("st", "red", "bra", "brx", "call", "bar", "barrier")


@dataclass(frozen=True)
class Image:
    text: str
    kernels: list


def read(path):
    text = path.read_text().rstrip("\0")
    return Image(text, [_kernel(text, entry) for entry in _ENTRY.finditer(text)])


def _kernel(text, entry):
    lines, labels, scoped, depth, position, fresh = [], {}, set(), 1, entry.end(), True
    while depth:
        piece = _PIECE.match(text, position)
        position, statement = piece.end(), piece["statement"]
        if piece["label"]:
            labels[piece["label"]] = len(lines)
        elif piece["brace"]:
            depth += 1 if piece["brace"] == "{" else -1
        elif statement and statement.startswith(".reg") and depth > 1:
            scoped |= set(re.findall(r"(?<![.\w])%?[A-Za-z_]\w*", statement))
        elif statement and not statement.startswith("."):
            lines.append(_line(statement, piece.span("statement"), scoped, depth > 1, fresh))
            fresh = False
            continue
        fresh |= bool(piece.lastgroup)
    return Kernel(entry[1], lines, labels, (entry.start(), entry.end() - 1, position))


def _line(text, span, scoped, nested, fresh):
    guard, opcode, rest = _STATEMENT.fullmatch(text).groups("")
    operands, (name, *modifiers) = tuple(_OPERAND.findall(rest)), opcode.split(".")

    def registers(*parts):
        words = re.findall(r"%?\w+", " ".join(parts))
        return frozenset(each for each in words if each in scoped or _NUMBERED.fullmatch(each))

    role = (
        "barrier"
        if re.fullmatch(r"bar(rier)?(\.cta)?\.sync(\.aligned)?", opcode)
        else _ROLES.get(name, "other")
    )
    if "cc" in modifiers or (nested and role in ("pure", "copy", "load")):
        role = "other"
    results = 0 if name in _NO_RESULT and "red" not in modifiers else 1
    space = next((each for each in ("global", "shared") if each in modifiers and "nc" not in modifiers), "")
    defs, uses = registers(*operands[:results]), registers(guard, *operands[results:])
    target = operands[0] if role == "branch" else ""
    return Line(" ".join(text.split()), opcode, operands, guard, defs, uses, role, space, target, fresh, span)


def _rewritten(line, guard=None, opcode=None, operands=None):
    guard = line.guard if guard is None else guard
    text = f"{f'@{guard} ' if guard else ''}{opcode or line.opcode} {', '.join(operands or line.operands)};"
    return f"{line.text} -> {text}", [(line.place, text)]


def _with_operand(line, index, text):
    return _rewritten(line, operands=[*line.operands[:index], text, *line.operands[index + 1 :]])


def _degenerate(line):
    """With equal or neutral operands, different operations can agree."""
    sources = line.operands[1:]
    return len(set(sources)) < len(sources) or not {"0", "1", "-1", "0f00000000", "0f3F800000"}.isdisjoint(
        sources
    )


def _by_table(table):
    """Rows are (pattern of the opcode, replacement)."""

    @at_a_site
    def mutate(kernel, at, rng):
        line = kernel.lines[at]
        options = [re.sub(old, new, line.opcode) for old, new in table if re.search(old, line.opcode)]
        if options and line.role != "other" and not _degenerate(line):
            return _rewritten(line, opcode=rng.choice(options))
        return None

    return mutate


@at_a_site
def constant(kernel, at, rng):
    line = kernel.lines[at]
    if line.role in ("load", "store") and line.space:
        index = int(line.role == "load")
        if address := re.fullmatch(r"\[(%\w+)\+(-?\d+)\]", line.operands[index]):
            return _with_operand(line, index, f"[{address[1]}+{int(address[2]) + 16}]")
    if line.role == "pure" and line.name in ("add", "sub", "mul", "mad", "fma", "xor", "shl", "shr", "setp"):
        for index, operand in enumerate(line.operands):
            if re.fullmatch(r"-?\d+", operand) and (line.name not in ("shl", "shr") or int(operand) < 15):
                return _with_operand(line, index, str(int(operand) + 1))
            if re.fullmatch(r"0[fd][0-9A-F]+", operand):
                return _with_operand(line, index, f"{operand[:4]}{int(operand[4], 16) ^ 1:X}{operand[5:]}")
    return None


@at_a_site
def operand_replaced(kernel, at, rng):
    line = kernel.lines[at]
    if line.role in ("pure", "store") and len(line.operands) > 1 and not _degenerate(line):
        index = rng.randrange(1, len(line.operands))
        old = line.operands[index]
        others = [each for each in kernel.other_values(at, old) if _family(each) == _family(old)]
        if others:
            return _with_operand(line, index, rng.choice(others))
    return None


@at_a_site
def operands_swapped(kernel, at, rng):
    line = kernel.lines[at]
    ordered = re.match(r"(sub|div|rem|selp|setp\.[lg][te]u?)\.", line.opcode)
    if ordered and line.role == "pure" and line.operands[1] != line.operands[2]:
        result, first, second, *rest = line.operands
        return _rewritten(line, operands=[result, second, first, *rest])
    return None


@at_a_site
def guard_flipped(kernel, at, rng):
    guard = kernel.lines[at].guard
    return guard and _rewritten(kernel.lines[at], guard=guard[1:] if guard[0] == "!" else f"!{guard}")


@at_a_site
def guard_dropped(kernel, at, rng):
    line = kernel.lines[at]
    return line.guard and line.role in ("branch", "store", "atomic") and _rewritten(line, guard="")


def _deleted(role):
    @at_a_site
    def mutate(kernel, at, rng):
        line = kernel.lines[at]
        if line.role == role and (line.space or role != "store"):
            return f"{line.text} deleted", [(line.place, "")]
        return None

    return mutate


@at_a_site
def branch_retargeted(kernel, at, rng):
    labels = [each for each in kernel.other_targets(at) if each.startswith("$L__BB")]
    return labels and _with_operand(kernel.lines[at], 0, rng.choice(labels))


def _moved(kernel, at, above):
    line, other = kernel.lines[at], kernel.lines[above]
    return f"{line.text} moved above {other.text}", [
        (other.place, f"{line.text}\n{other.text}"),
        (line.place, ""),
    ]


@at_a_site
def dependent_swapped(kernel, at, rng):
    return kernel.depends_on_previous(at) and _moved(kernel, at, at - 1)


@at_a_site
def load_hoisted(kernel, at, rng):
    above = kernel.hoist(at)
    return above is not None and _moved(kernel, at, above)


def attribute_changed(kernel, rng):
    """Needs the text, so `mutate` applies it: a function stands for the new text."""
    start, body, _ = kernel.place

    def bounded(header):
        if re.search(r"\.(max|req)ntid", header):
            return re.sub(
                r"(\.(?:max|req)ntid )(\d+)", lambda old: f"{old[1]}{int(old[2]) // 2 or 2}", header
            )
        return f"{header}.maxntid 32, 1, 1\n"

    return "fewer threads allowed", [((start, body), bounded)]


def _family(register):
    return register.rstrip("0123456789")


def _renamed(kernel, rng, names, pattern):
    """Shuffles names within each family, so declarations stay as they are."""
    mapping = {}
    for family in sorted(set(map(_family, names))):
        members = sorted(each for each in names if _family(each) == family)
        mapping.update(zip(members, rng.sample(members, len(members)), strict=True))
    moved = [f"{old} -> {new}" for old, new in mapping.items() if old != new]
    return moved and (
        f"{', '.join(moved[:3])} and so on",
        [(kernel.place[1:], lambda body: re.sub(pattern, lambda old: mapping.get(old[0], old[0]), body))],
    )


def _registers(kernel, predicates):
    used = {each for line in kernel.lines for each in line.defs | line.uses if _NUMBERED.fullmatch(each)}
    return {each for each in used if (_family(each) == "%p") == predicates}


def registers_renamed(kernel, rng):
    return _renamed(kernel, rng, _registers(kernel, predicates=False), _NUMBERED)


def predicates_renamed(kernel, rng):
    return _renamed(kernel, rng, _registers(kernel, predicates=True), _NUMBERED)


def labels_renamed(kernel, rng):
    return _renamed(kernel, rng, [each for each in kernel.labels if each.startswith("$L__BB")], r"\$L__BB\w+")


@at_a_site
def independent_swapped(kernel, at, rng):
    return kernel.independent_of_previous(at) and _moved(kernel, at, at - 1)


_COMPARISONS = [
    ("lt", "le"),
    ("le", "lt"),
    ("gt", "ge"),
    ("ge", "gt"),
    ("eq", "ne"),
    ("ne", "eq"),
    ("lt", "gt"),
]
_OPCODES = [("add", "sub"), ("sub", "add"), ("min", "max"), ("max", "min"), ("and", "or"), ("or", "and")]
HARMFUL = {
    "constant": constant,
    "comparison": _by_table([(rf"^setp\.{old}(?=u?\.)", f"setp.{new}") for old, new in _COMPARISONS]),
    "opcode": _by_table([*((rf"^{old}\.", f"{new}.") for old, new in _OPCODES), (r"^shl\.", "shr.")]),
    "rounding": _by_table(
        [(r"^(fma|add|mul|div)\.rn\.(?=(ftz\.)?f(32|64)$)", r"\1.rz."), (r"^cvt\.rzi\.", "cvt.rpi.")]
    ),
    "signedness": _by_table([(r"^(shr|div|rem|min|max|setp\.[lg][te])\.s", r"\1.u")]),
    "width": _by_table([(r"^((?:ld|st)\.(?:global|shared)(?:\.nc)?)\.[bu](32|16)$", r"\1.u8")]),
    "negation": _by_table([(r"^(neg|not)(\.ftz)?\.", "mov.")]),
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
    "labels renamed": labels_renamed,
    "independent swapped": independent_swapped,
}


def _applied(text, edits):
    pieces, position = [], 0
    for (start, end), new in sorted(edits, key=lambda edit: edit[0]):
        pieces += [text[position:start], new(text[start:end]) if callable(new) else new]
        position = end
    return "".join([*pieces, text[position:]]).encode()


def mutate(image, mutators, seed, limit=None):
    """One mutation in each of up to `limit` kernels. `mutators` is `HARMFUL`, `HARMLESS` or a part of one."""
    chosen = list(choose(image.kernels, mutators, seed, limit))
    data = _applied(image.text, [edit for _, _, (_, edits) in chosen for edit in edits])
    return Mutated(data, [Mutant(kernel.name, kind, said, seed) for kernel, kind, (said, _) in chosen])


def change_data(image, seed):
    """Changes a byte of one initialised table. Each kernel whose slice takes the table's address is a mutant."""
    rng = random.Random(seed)
    tables = list(
        re.finditer(r"^[\w. ]*\.(?:const|global) [\w. ]* ([\w$]+)\[\d+\] = \{([\d, ]+)\};", image.text, re.M)
    )
    for table in rng.sample(tables, len(tables)):
        taken = (f"{table[1]};",)
        readers = [
            each for each in image.kernels if any(each.lines[at].text.endswith(taken) for at in each.sites)
        ]
        if readers:
            values = table[2].split(", ")
            index = rng.randrange(len(values))
            values[index] = str(int(values[index]) ^ 1)
            mutants = [Mutant(each.name, "data", f"{table[1]}[{index}] ^= 1", seed) for each in readers]
            return Mutated(_applied(image.text, [(table.span(2), ", ".join(values))]), mutants)
    return Mutated(image.text.encode(), [])


def reorder_functions(image, seed):
    """Moves the kernels, shuffled, to the end of the module, behind all that they refer to."""
    kernels = random.Random(seed).sample(image.kernels, len(image.kernels))
    spans = [(each.place[0], each.place[2]) for each in kernels]
    moved = "".join(f"\n{image.text[start:end]}\n" for start, end in spans)
    mutants = [
        Mutant(each.name, "functions reordered", f"now number {at}", seed) for at, each in enumerate(kernels)
    ]
    return Mutated(_applied(image.text, [(span, "") for span in spans]) + moved.encode(), mutants)
