"""Demangled names, and names with what changes from build to build taken out."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections import Counter
from collections.abc import Iterable

import pycxxfilt

_LONGEST = 20_000  # LLVM's demangler recurses on nesting, and real names stay far below this

# nvcc's prefix for a static symbol under -rdc: the length of a module id, the id, then the mangled name.
_STATIC = re.compile(r"__nv_static_(\d{1,5})_")
_UNSTABLE = (
    (re.compile(r"\[abi:[^\]]*\]"), ""),
    (re.compile(r"\b_INTERNAL_\w+::"), ""),
    (re.compile(r"\b_GLOBAL__N_\w*"), "(anonymous namespace)"),
    # CUB_200700_800_NS, _V_300102_SM_900, __cxx11, cuda::std::__4, v2_1, version_11
    (
        re.compile(
            r"(?<=::)(?:[A-Z]+_\d{6}\w*_NS|_V_\d\w*|__(?:cxx|ndk)?\d+|_?[vV](?:ersion)?_?\d+(?:_\d+)*)::"
        ),
        "",
    ),
)
_COMPILER_NUMBERED = re.compile(r"(\$str|__unnamed|_\$_str|\.str|\$__internal|__T\d|__const\b)[\w$.]*")
_INTERNAL_HELPER = re.compile(r"\$__internal_\d+_\$")


def _without_prefix(name: str) -> str:
    match = _STATIC.match(name)
    return name[match.end() + int(match[1]) + 1 :] or name if match else name


@functools.lru_cache(maxsize=1 << 15)
def demangle(name: str) -> str:
    """The name itself if it is not mangled."""
    mangled = _without_prefix(name)
    if not mangled.startswith("_Z") or len(mangled) > _LONGEST:
        return name
    try:
        return pycxxfilt.demangle(mangled) or name
    except ValueError:
        return name


@functools.lru_cache(maxsize=1 << 15)
def normalise(name: str) -> str:
    """Without anonymous-namespace hashes, ABI tags and versioned namespaces."""
    text = demangle(_without_prefix(_INTERNAL_HELPER.sub("", name)))
    for pattern, replacement in _UNSTABLE:
        text = pattern.sub(replacement, text)
    return text


def stable_names(symbols: Iterable[str]) -> dict[str, str]:
    """Each of one image's names normalised, unless that would make two of them one, as `v1::g` and `v2::g`."""
    found = {name: normalise(name) for name in symbols}
    counts = Counter(found.values())
    return {name: stable if counts[stable] == 1 else name for name, stable in found.items()}


def is_anonymous(name: str) -> bool:
    """A string literal or the like, whose name is only a number that the compiler gave it."""
    return bool(_COMPILER_NUMBERED.fullmatch(name))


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


def function_name(name: str) -> str:
    """Demangled, and for a clone, `$kernel$callee`, without its kernel."""
    if name.startswith("$") and "$" in name[1:]:
        name = name[1:].partition("$")[2]
    return demangle(name)
