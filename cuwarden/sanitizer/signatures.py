"""The types of a kernel's parameters, from its mangled name, and their names, from its source."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from cuwarden.program import names

_DTYPES = {
    **{"float": "float32", "double": "float64", "bool": "bool"},
    **{"__half": "float16", "__half2": "float16", "__nv_bfloat16": "bfloat16", "__nv_bfloat162": "bfloat16"},
    **{"char": "int8", "signed char": "int8", "unsigned char": "uint8"},
    **{"short": "int16", "unsigned short": "uint16", "int": "int32", "unsigned int": "uint32"},
    **{"long": "int64", "long long": "int64", "unsigned long": "uint64", "unsigned long long": "uint64"},
}
_VECTOR = re.compile(r"(u?)(float|double|char|short|int|long|longlong)[1-4]")
_QUALIFIERS = re.compile(r"\b(?:const|volatile|restrict|__restrict__|__restrict)\b")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_NAME = re.compile(r"[\s*&]([A-Za-z_]\w*)\s*(?:\[[^\]]*\]\s*)*$")
_PYTHON_PARAMETER = re.compile(r"\s*([A-Za-z_]\w*)\s*(?::[^=]*)?(?:=.*)?", re.DOTALL)
_MACRO_CALL = re.compile(r"\s*([A-Z_][A-Z0-9_]*)\s*\(")
_KERNEL_HEAD = re.compile(r"__global__(?:__launch_bounds__\s*\([^)]*\)|[^(])*\(")
_LONGEST_LIST = 8000


class Declared(NamedTuple):
    is_pointer: bool
    dtype: str | None
    """Of the value, or of what it points to. None for a struct, and for what is not known."""


def _split(text: str) -> list[str]:
    """At the commas outside any brackets, and up to the first bracket that closes too many."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(r"[(<\[{,)>\]}]", text + ")"):
        depth += (match[0] in "(<[{") - (match[0] in ")>]}")
        if depth < 0 or (match[0] == "," and not depth):
            parts.append(text[start : match.start()])
            start = match.end()
        if depth < 0:
            break
    return [each for each in parts if each.strip()]


def _declared(text: str) -> Declared:
    bare = " ".join(_QUALIFIERS.sub("", text).split())
    is_pointer = bare.endswith(("*", "&")) or "(*)" in bare
    element = bare.partition("(*)")[0].strip() if "(*)" in bare else bare[:-1].strip() if is_pointer else bare
    if vector := _VECTOR.fullmatch(element):
        element = "unsigned " * bool(vector[1]) + vector[2].replace("longlong", "long")
    return Declared(is_pointer, _DTYPES.get(element))


def declared_types(symbol: str, count: int) -> list[Declared | None]:
    parts = names.parameter_types(symbol)
    return list(map(_declared, parts)) if len(parts) == count else [None] * count


def macro_at(source: str, line: int) -> str | None:
    """The one whose use on a kernel's first line defines that kernel."""
    lines = source.split("\n", line)
    used = lines[line - 1] if 0 < line <= len(lines) else ""
    return call[1] if "__global__" not in used and (call := _MACRO_CALL.match(used)) else None


def _in_macro(macro: str, source: str, count: int) -> list[str]:
    """A macro may define several kernels. Those with so many parameters must agree on their names."""
    body = re.search(rf"#\s*define\s+{macro}\((?:.*\\\r?\n)*.*", source)
    text = body[0].replace("\\", " ") if body else ""
    lists = (_in_definition("k", f"k({text[head.end() :]}", 1, count) for head in _KERNEL_HEAD.finditer(text))
    found = set(filter(None, lists))
    return [*found.pop()] if len(found) == 1 else []


def declared_names(symbol: str, source: str, line: int, count: int) -> list[str]:
    """From the kernel's definition, or from the macro that makes it. Empty unless all of them are found."""
    bare = names.without_arguments(names.without_parameters(names.demangle(symbol))).rpartition("::")[2]
    macro = macro_at(source, line)
    return [
        *(_in_definition(bare, source, line, count) or (_in_macro(macro, source, count) if macro else ()))
    ]


@functools.lru_cache(64)  # each instance of a template asks
def _in_definition(bare: str, source: str, line: int, count: int) -> tuple[str, ...]:
    """The last that starts by `line`."""
    source = _COMMENT.sub(lambda match: "\n" * match[0].count("\n"), source)
    heads = list(re.finditer(rf"(def\s+)?\b{re.escape(bare)}\s*\(", source))
    for head in reversed([each for each in heads if source.count("\n", 0, each.start()) < line]):
        parts = _split(source[head.end() : head.end() + _LONGEST_LIST])
        if head[1]:  # Triton leaves constants out of the binary
            matches = [_PYTHON_PARAMETER.fullmatch(each) for each in parts if "constexpr" not in each]
        else:
            matches = [_LAST_NAME.search(each.partition("=")[0]) for each in parts]
        found = [each[1] for each in matches if each]
        if len(set(found)) < len(matches):
            continue
        if not head[1] and parts and "..." in parts[-1]:  # a pack stands for the rest
            found[-1:] = [f"{found[-1]}_{number}" for number in range(count - len(found) + 1)]
        if len(found) == count:
            return tuple(found)
    return ()
