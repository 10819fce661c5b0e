"""Demangled names, and names with what changes from build to build taken out."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from cuwarden.toolchain import demangler

# nvcc's prefix for a static symbol under -rdc: the length of a module id, the id, then the mangled name.
_STATIC = re.compile(r"__nv_static_(\d{1,5})_")
_FILE_HASHES = (
    (re.compile(r"\b_INTERNAL_\w+::"), ""),
    (re.compile(r"\b_GLOBAL__N_\w*"), "(anonymous namespace)"),
)
_ABI_TAG = re.compile(r"\[abi:[^\]]*\]")
# CUB_200700_800_NS, _V_300102_SM_900, __cxx11, cuda::std::__4, v2_1, version_11
_VERSIONED_NAMESPACE = re.compile(
    r"(?<=::)(?:[A-Z]+_\d{6}\w*_NS|_V_\d\w*|__(?:cxx|ndk)?\d+|_?[vV](?:ersion)?_?\d+(?:_\d+)*)::"
)
# Demangling does not show which of a class's constructors or destructors it is, nor which of two local statics.
_LOST_IN_DEMANGLING = re.compile(r"[CD]I?[0-5]|_\d+_?$")
_LITERAL = re.compile(r"(\$str|_\$_str|\.str|__const\b)[\w$.]*")
_COMPILER_NUMBERED = re.compile(rf"{_LITERAL.pattern}|(__unnamed|\$__internal|__T\d)[\w$.]*")
_TYPE_SUFFIX = re.compile(
    r"(?<=\w)(?:_(?:(?:[fiu]|bf|fp|u?int|b?float)\d+(?:_t|_e\dm\d)?|float|double|half|int|uint|short|long|char|bool))+\b"
)
_SUGGESTED = 3
_INTERNAL_HELPER = re.compile(r"\$__internal_\d+_\$")


def _without_prefix(name: str) -> str:
    match = _STATIC.match(name)
    return name[match.end() + int(match[1]) + 1 :] or name if match else name


@functools.lru_cache(maxsize=1 << 15)
def demangle(name: str) -> str:
    """The name itself if it is not mangled, or if its text would be too long to show."""
    return demangler.demangled(_without_prefix(name)) or name


def _without_file_hashes(name: str) -> str:
    text = demangle(_without_prefix(_INTERNAL_HELPER.sub("", name)))
    for pattern, replacement in _FILE_HASHES:
        text = pattern.sub(replacement, text)
    return text


@functools.lru_cache(maxsize=1 << 15)
def normalise(name: str) -> str:
    """Without hashes of the file, ABI tags and versioned namespaces.

    This is for finding partners and for display. `lib::v1::f` and `lib::v2::f` both give `lib::f`.
    """
    return _VERSIONED_NAMESPACE.sub("", _ABI_TAG.sub("", _without_file_hashes(name)))


@functools.lru_cache(maxsize=1 << 15)
def lasting(name: str) -> str:
    """A readable name for a symbol that is the same in the next build, and differs if a linker would tell them apart.

    Only the hashes that nvcc puts into the names of one file's own symbols are left out.
    """
    text = _without_file_hashes(name)
    if name.startswith(("__nv_static_", "$", "_ZL")) or "_INTERNAL_" in name or "_GLOBAL__N_" in name:
        return text
    return name if text.isidentifier() or ("(" in text and _LOST_IN_DEMANGLING.search(name)) else text


def stable_names(symbols: Iterable[str]) -> dict[str, str]:
    """The lasting name of each of one image's symbols, unless two would share it, as statics of two objects can."""
    found = {name: lasting(name) for name in symbols}
    counts = Counter(found.values())
    return {name: stable if counts[stable] == 1 else name for name, stable in found.items()}


def is_anonymous(name: str) -> bool:
    """A literal or a variable whose name is only a number that the compiler gave it."""
    return bool(_COMPILER_NUMBERED.fullmatch(name))


def is_literal(name: str) -> bool:
    """A string or a table of constants with no name of its own. Nothing writes to it."""
    return bool(_LITERAL.fullmatch(name))


def is_local_to(variable: str, function: str) -> bool:
    """Whether a variable is declared in the body of a function."""
    encoding = function[2:] if function.startswith("_Z") else f"{len(function)}{function}"
    return variable.startswith(f"_ZZ{encoding}E")


@functools.lru_cache(maxsize=1 << 15)
def without_parameters(demangled: str) -> str:
    """`void ns::k<int>(int*)` gives `ns::k<int>`."""
    if demangled.endswith(")"):
        depth, end = 0, len(demangled)
        while (index := demangled.rfind("(", 0, end)) >= 0:
            depth, end = depth + demangled.count(")", index, end) - 1, index
            if not depth:
                return demangled[:index].removeprefix("void ") or demangled
    return demangled


def without_arguments(name: str) -> str:
    """`ns::k<int>` gives `ns::k`."""
    kept, depth = [], 0
    for piece in re.split(r"([<>])", name):
        depth += piece == "<"
        if not depth:
            kept.append(piece)
        depth -= piece == ">" and depth > 0
    return "".join(kept)


_ONE_BRACKET = str.maketrans("<[{>]}", "((()))")


def _items(text: str) -> list[str]:
    """At the commas outside any brackets."""
    found, depth = list[str](), 0
    for piece in text.split(",") if text else ():
        found.append(f"{found.pop()},{piece}" if depth else piece)
        brackets = piece.translate(_ONE_BRACKET)
        depth += brackets.count("(") - brackets.count(")")
    return [each.strip() for each in found]


@functools.lru_cache(maxsize=1 << 12)
def parameter_types(name: str) -> Sequence[str]:
    """Empty for a name that is not mangled."""
    whole = normalise(name).removeprefix("void ")
    return tuple(_items(whole[len(without_parameters(whole)) + 1 : -1]))


def split_template(qualified: str) -> tuple[str, list[str]]:
    """`ns::k<int, 4>` gives `ns::k`, and `int` and `4`."""
    depth = 0
    for index in reversed(range(len(qualified))) if qualified.endswith(">") else ():
        depth += (qualified[index] == ">") - (qualified[index] == "<")
        if not depth:
            return qualified[:index], _items(qualified[index + 1 : -1])
    return qualified, []


def stem(name: str) -> str:
    """What the instances of a macro share: `add_f32` and `add_bf16` give `add`."""
    return _TYPE_SUFFIX.sub("", name)


def matches(name: str, pattern: str) -> bool:
    """A glob on the mangled name, or on the demangled one with or without its scope, arguments and parameters."""
    if name == pattern or fnmatch.fnmatchcase(name, pattern):
        return True
    demangled = demangle(name)
    qualified = without_parameters(demangled)
    template = without_arguments(qualified)
    scope = template.rpartition("::")[0]
    spellings = {
        demangled,
        qualified,
        template,
        template.rpartition("::")[2],
        qualified.removeprefix(f"{scope}::"),
    }
    return any(each == pattern or fnmatch.fnmatchcase(each, pattern) for each in spellings)


def nearest(pattern: str, symbols: Iterable[str]) -> list[str]:
    """A few names that `matches` takes, spelt like a mistyped pattern or holding it."""
    import difflib

    wanted = without_parameters(pattern).strip("*").lower()
    spellings = {}
    for symbol in symbols:
        qualified = symbol if wanted.startswith("_z") else without_parameters(demangle(symbol))
        spelt = qualified if "<" in wanted else without_arguments(qualified)
        spelt = spelt if "::" in wanted or "<" in wanted else spelt.rpartition("::")[2]
        spellings[spelt.lower()] = spelt
    holding = sorted((each for each in spellings if wanted and wanted in each), key=len)
    found = dict.fromkeys([*difflib.get_close_matches(wanted, spellings, _SUGGESTED, 0.7), *holding])
    return [spellings[each] for each in found][:_SUGGESTED]


def function_name(name: str) -> str:
    """Demangled, and for a clone, `$kernel$callee`, without its kernel."""
    if name.startswith("$") and "$" in name[1:]:
        name = name[1:].partition("$")[2]
    return demangle(name)
