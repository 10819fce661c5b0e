"""Cuts a dump into PTX modules and lists a module's kernels, without parsing it."""

from __future__ import annotations

import heapq
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from cuwarden.errors import ParseError
from cuwarden.isa.arch import Arch

BLANK = " \t\r\n\f\x1a"
_PADDING = BLANK + "\0\ufeff"

# Every branch starts with a literal, which lets the engine skip ahead. An unclosed comment takes the rest.
_HIDDEN = re.compile(
    r'"[^"]*"|/(?:/[^\n]*|\*(?s:.*?)(?:\*/|\Z))|@@DWARF[^\n]*'
    r'|#[ \t]*(?:line[ \t]+)?[0-9]++(?:[ \t]*"[^"\n]*")?[ \t0-9]*(?![^\r\n])'
)
# Kept apart, since stopping at every dot is slow.
_HIDDEN_OR_EMBEDDED = re.compile(_HIDDEN.pattern + r"|\.source_begin(?![\w$])(?s:.*?)(?:\.source_end|\Z)")
_PLAIN_STRING = re.compile(r'"[\w ,=-]*"', re.ASCII)
_BANNER = re.compile(
    r"\n(?:Fatbin (\w+) code:\r?\n=+(?=\r?\n|\Z)(?:\r?\n[A-Za-z][^\r\n]*)*|member [^\r\n]*:(?=\r?\n|\Z))"
)
_DUMP = re.compile(r"[\s\ufeff]*(?:Fatbin \w+ code:|member )")
_VERSION = re.compile(r"\.version(?![\w$])")
_LINE_REST = re.compile(r"[ \t\r]*(?://[^\n]*)?\n")
_HEAD = re.compile(r"\s*\.version\s+([0-9]{1,4})\.([0-9]{1,4})\s*\.target\s+([\w$]+)")
_ARCH = re.compile(r"(?:sm|compute)_([0-9]{2,3})([af]?)")
_LATER_TARGET = re.compile(r"\.target\s+([\w$]+(?:\s*,\s*[\w$]+)*)")
_FUNCTION = re.compile(r"\.(entry|func)(?![\w$])")
_ENTRY_NAME = re.compile(r"\s*(?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?([\w$%]+)")
_SIGNATURE = re.compile(r"\([^(){};]*\)|\.pragma[^;{}.]*;|\.\w+|[{};]")
# What may follow a module's last brace or semicolon.
_ENDING = re.compile(
    r"""(?: \s+ | \.version \s+ [0-9]+\.[0-9]+ | \.target \s+ \w+ (?: \s*,\s* \w+ )*
          | \.address_size \s+ (?:32|64)
          | \.file \s+ \w+ (?: \s* "[^"]*" )+ (?: \s*,\s* \w+ )* | \.extern \s* \.(?:func|entry) [^;]*
        )*+""",
    re.VERBOSE,
)
_NEXT_ITEM = re.compile(
    r"\.(?:visible|extern|weak|common|entry|func|global|const|shared|local|reg|tex|align|file|alias)"
    r"|\.(?:\w+_)?section"
)


@dataclass(frozen=True, slots=True)
class Outline:
    arch: Arch
    version: tuple[int, int]
    kernels: tuple[str, ...]
    """The entry points that have a body, in the order of their bodies."""


def split_modules(text: str) -> list[tuple[int, str]]:
    """The first line number and the text of each module in a `cuobjdump -ptx` dump or in plain PTX.

    Only banners and padding are left out. Anything else that is not PTX comes back too, and fails when read.
    """
    modules = []
    line, counted = 1, 0
    for start, end, announced in _between_banners(text):
        # With one `.version` there is nothing to cut, whatever the comments hide.
        masked = text[start:end] if text.count(".version", start, end) == 1 else mask(text[start:end])
        cuts = [0]
        versions = [match.start() for match in _VERSION.finditer(masked)]
        for previous, following in itertools.pairwise(versions):
            last = previous + len(masked[previous:following].rstrip(_PADDING))
            cuts.append(_cut(text, start + last) - start)
        if not announced and not masked.strip(_PADDING):
            continue
        for first, stop in itertools.pairwise([*cuts, end - start]):
            line += text.count("\n", counted, start + first)
            counted = start + first
            modules.append((line, _unpadded(text[start + first : start + stop])))
    return modules


def outline(text: str, where: str, first_line: int = 1) -> Outline:
    """Reads one module. It notices a module that is cut short, but is no check of the syntax."""
    text = _unpadded(text)
    masked = mask(text).replace("\x1a", " ")

    def error(reason: str, position: int) -> ParseError:
        return parse_error(text, where, reason, position, first_line)

    head = _HEAD.match(masked)
    if not head:
        raise error("a PTX module starts with .version and .target", len(masked) - len(masked.lstrip()))
    arch = target_arch(head[3])
    if not arch:
        raise error(f"{head[3]!r} is not an architecture such as sm_90", head.start(3))
    if second := next(_matches(_VERSION, ".version", masked, head.end()), None):
        raise error("a second module starts here", second.start())
    for later in _matches(_LATER_TARGET, ".target", masked):
        arch = max([arch, *filter(None, (target_arch(word.strip()) for word in later[1].split(",")))])

    kernels: dict[str, None] = {}
    promised: dict[str, int] = {}
    position = counted = depth = 0
    functions = (_matches(_FUNCTION, word, masked) for word in (".entry", ".func"))
    for found in heapq.merge(*functions, key=re.Match.start):
        if found.start() < position:
            continue
        depth += _opened(masked, counted, found.start())
        counted = found.start()
        if depth:
            continue
        position = _signature_end(masked, found.end())
        defined = masked.startswith("{", position)
        external = masked[max(0, found.start() - 200) : found.start()].rstrip().endswith(".extern")
        if position == len(masked) and not external:
            raise error("the module ends before this function's body; is the file cut short?", found.start())
        if found[1] == "func":
            continue
        name = _ENTRY_NAME.match(masked, found.end())
        if not name:
            raise error("this kernel has no name", found.start())
        if defined and name[1] in kernels:
            raise error(f"{name[1]} is defined twice", found.start())
        if defined:
            kernels[name[1]] = None
        elif not external:
            promised[name[1]] = found.start()
    unclosed = ('"' in masked and masked.count('"') % 2) or ("/" in masked and "/*" in masked)
    if depth + _opened(masked, counted, len(masked)) or unclosed:
        reason = "a brace, string or comment is left open or closed twice; is the file cut short?"
        raise error(reason, len(text.rstrip()))
    if not _ENDING.fullmatch(masked, max(masked.rfind("}"), masked.rfind(";")) + 1):
        raise error(
            "the module ends in the middle of a statement; is the file cut short?", len(text.rstrip())
        )
    for kernel, position in promised.items():
        if kernel not in kernels:
            raise error(f"the kernel {kernel} has no body; is the file cut short?", position)
    return Outline(arch, (int(head[1]), int(head[2])), tuple(kernels))


def _matches(pattern: re.Pattern[str], word: str, text: str, start: int = 0) -> Iterator[re.Match[str]]:
    """Of a pattern that starts with `word`. A plain search for that is faster, since PTX is full of dots."""
    while (start := text.find(word, start)) >= 0:
        if match := pattern.match(text, start):
            yield match
        start = match.end() if match else start + 1


def _opened(text: str, start: int, end: int) -> int:
    return text.count("{", start, end) - text.count("}", start, end)


def mask(text: str) -> str:
    """The text with every position kept, comments blanked, and NULs in strings that could pass for code."""
    if ".source_begin" in text:
        return _HIDDEN_OR_EMBEDDED.sub(_masked, text)
    if "#" in text or "@@DWARF" in text:
        return _HIDDEN.sub(_masked, text)
    # `find` skips to the next quote or slash many times faster than a pattern with alternatives.
    pieces, done, end = list[str](), 0, len(text)
    quote, slash, position = -1, -1, 0
    while True:
        if quote < position:
            quote = text.find('"', position) % (end + 1)
        if slash < position:
            slash = text.find("/", position) % (end + 1)
        if (start := min(quote, slash)) == end:
            return "".join([*pieces, text[done:]])
        position = start + 1
        if match := _HIDDEN.match(text, start):
            pieces += (text[done:start], _masked(match))
            position = done = match.end()


def target_arch(word: str) -> Arch | None:
    match = _ARCH.fullmatch(word)
    return Arch(int(match[1]), match[2]) if match else None


def parse_error(text: str, where: str, reason: str, position: int, first_line: int) -> ParseError:
    start = text.rfind("\n", 0, position) + 1
    end = text.find("\n", position)
    shown = text[start : end if end >= 0 else None].removesuffix("\r")
    return ParseError(where, reason, first_line + text.count("\n", 0, start), position - start + 1, shown)


def _masked(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == '"':
        return text if _PLAIN_STRING.fullmatch(text) else '"' + "\0" * (len(text) - 2) + '"'
    if text.startswith("/*") and not text.endswith("*/", 2):
        return "/*".ljust(len(text))
    return " " * len(text)


def _between_banners(text: str) -> Iterator[tuple[int, int, bool]]:
    """Spans of the text, each with whether a banner promised that it holds PTX."""
    start, announced = 0, False
    if _DUMP.match(text):
        # The pattern starts at a line break, so the first line is given one, in place of a byte-order mark.
        shift = 0 if text[0] == "\ufeff" else 1
        for banner in _BANNER.finditer("\n" + text[1 - shift :]):
            yield start, max(start, banner.start() + 1 - shift), announced
            start, announced = banner.end() - shift, banner[1] == "ptx"
    yield start, len(text), announced


def _cut(text: str, position: int) -> int:
    """Where a module whose last token ends here stops: with its line, unless more starts on that line."""
    rest = _LINE_REST.match(text, position)
    return rest.end() if rest else position


def _unpadded(text: str) -> str:
    """Drops byte-order marks and NULs from the blank space at both ends."""
    if "\0" not in text and "\ufeff" not in text:
        return text
    start = len(text) - len(text.lstrip(_PADDING))
    end = max(start, len(text.rstrip(_PADDING)))
    head, tail = (part.replace("\0", "").replace("\ufeff", "") for part in (text[:start], text[end:]))
    return head + text[start:end] + tail


def _signature_end(masked: str, position: int) -> int:
    """Where a function's body starts, or its declaration ends."""
    for token in _SIGNATURE.finditer(masked, position):
        if token[0] in "{};" or _NEXT_ITEM.fullmatch(token[0]):
            return token.start()
    return len(masked)
