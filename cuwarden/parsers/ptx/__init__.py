"""Parses PTX text into modules.

`outline` is often all that is needed, so the parser and Lark are imported only when they are used.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cuwarden.errors import ParseError
from cuwarden.parsers.ptx.outline import parse_error, split_modules

if TYPE_CHECKING:
    from cuwarden.parsers.ptx.model import PtxModule


def parse_ptx(text: str, where: str, first_line: int = 1) -> list[PtxModule]:
    """Every module in a PTX file or a `cuobjdump -ptx` dump; at least one, or a `ParseError`.

    `where` names the input in errors, and `first_line` is the number of the text's first line in it.
    """
    from cuwarden.parsers.ptx.syntax import Fault

    modules = []
    with _collector_paused():
        for line, source in split_modules(text):
            try:
                module = parse_piecewise(source, first_line + line - 1)
            except Fault:
                module = None
            modules.append(module or parse_whole(source, where, first_line + line - 1))
    if not modules:
        raise ParseError(where, "there is no PTX module here: no .version was found", first_line, 1, "")
    return modules


def parse_piecewise(text: str, first_line: int = 1) -> PtxModule:
    """One module, by the fast route. A `Fault` says only that `parse_whole` has to decide."""
    from cuwarden.parsers.ptx import fast
    from cuwarden.parsers.ptx.link import link

    return link(fast.module_items(text), text, first_line)


def parse_whole(text: str, where: str, first_line: int = 1) -> PtxModule:
    """One module, by running the grammar over all of it."""
    from cuwarden.parsers.ptx import grammar
    from cuwarden.parsers.ptx.link import link
    from cuwarden.parsers.ptx.syntax import Fault

    try:
        return link(grammar.module(text), text, first_line)
    except Fault as fault:
        raise parse_error(text, where, fault.reason, fault.position or 0, first_line) from None


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A parse makes many objects and keeps them, so looking for cycles meanwhile only costs time."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()
