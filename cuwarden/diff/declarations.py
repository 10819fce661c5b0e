"""How a kernel is declared: where, and with which parameters. From its binary, and its source where that is at hand."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

from cuwarden.binaries.image import Image
from cuwarden.diff.parameters import Parameter
from cuwarden.errors import InputError
from cuwarden.isa.model import SourceLine
from cuwarden.program import launch_attributes, names
from cuwarden.program.module import Module
from cuwarden.program.opening import opened
from cuwarden.sanitizer import signatures

_TRITON_HIDDEN = 2
"""Triton appends up to this many scratch pointers, depending on its release."""
_SIZE = re.compile(r"(?:^\(|, )(\w+)")


@dataclass(frozen=True, slots=True)
class Declaration:
    line: SourceLine | None = None
    parameters: tuple[Parameter, ...] = ()
    macro: str | None = None
    """The macro that defines the kernel. All its instructions then have the line of the macro's use."""


def outermost(source: SourceLine) -> SourceLine:
    while source.inlined_at:
        source = source.inlined_at
    return source


def first_line(module: Module, kernel: int) -> SourceLine | None:
    return next((outermost(source) for _, source in module.source_lines(kernel) if source), None)


def defined_at(image: Image, kernel: int) -> SourceLine | None:
    try:
        return first_line(opened(image, None), kernel)
    except InputError:  # the verdict reports a damaged image
        return None


def declaration(module: Module, kernel: int, read: Callable[[str], str | None] | None = None) -> Declaration:
    """`read` gives the text of a source file, by the path that the compiler recorded."""
    symbol, line = module.names[kernel], first_line(module, kernel)
    layout = (module.attributes(kernel) or {}).get(launch_attributes.PARAMETERS)
    types = names.parameter_types(symbol)
    sizes = [int(each) if each.isdigit() else None for each in _SIZE.findall(layout or "")]
    count = len(sizes) if layout else len(types)
    text, macro, named = read(line.file) if line and read else None, None, list[str]()
    if line and text:
        macro = signatures.macro_at(text, line.line)
        for hidden in range(_TRITON_HIDDEN, -1, -1) if line.file.endswith(".py") else [0]:
            named = named or signatures.declared_names(symbol, text, line.line, count - hidden)
    parameters = (
        Parameter(
            named[index] if index < len(named) else None,
            types[index] if len(types) == count else None,
            sizes[index] if sizes else None,
        )
        for index in range(count)
    )
    return Declaration(line, tuple(parameters), macro)
