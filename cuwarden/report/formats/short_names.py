"""Shortens kernels' names so that each keeps what tells it from the others."""

from __future__ import annotations

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from cuwarden.program import names
from cuwarden.report.formats.telling_words import fitted_words, telling_words

_SAME = ".."
_REPEATED = re.compile(r"(?<=[<,])([^<>,]{5,200})(?:,\1)+(?=[,>])")
_FILE_HASH = re.compile(r"_INTERNAL_(?<!\w_INTERNAL_)\w+::")  # a literal start makes the search fast


def _readable(name: str) -> str:
    return _FILE_HASH.sub("", names.demangle(name))


def _without_signatures(text: str, depth: int = 20) -> str:
    """A function among the template arguments keeps only its name: `k<&void f<int>(int*)>` gives `k<f<int>>`."""
    if "&" not in text or not depth:
        return text
    template, arguments = names.split_template(names.without_parameters(text[1:]) if text[0] == "&" else text)
    inner = ", ".join(_without_signatures(each, depth - 1) for each in arguments)
    return f"{template}<{inner}>" if arguments else template


_SHORTENINGS = (
    lambda text: text.replace("(anonymous namespace)::", ""),
    names.without_parameters,
    _without_signatures,
    lambda text: re.sub(r"\([\w:]+\)(?=-?\d)", "", text),
    lambda text: re.sub(r"\b\w+::", "", text),
    lambda text: text.replace("unsigned ", "u").replace(", ", ","),
    lambda text: _REPEATED.sub(lambda run: f"{run[1]} x{run[0].count(',') + 1}", text),
)


def clipped(text: str, width: int) -> str:
    """Cut in the middle: template instances differ at their ends."""
    if len(text) <= width:
        return text
    tail = (width - 3) * 2 // 5
    return f"{text[: width - 3 - tail]}...{text[len(text) - tail :]}"


@functools.lru_cache(maxsize=1 << 15)
def shortened(text: str, width: int) -> str:
    """Less what tells least, until it fits or nothing more can go."""
    for shorten in _SHORTENINGS:
        if len(text) > width:
            text = shorten(text)
    return text


def _columns(rows: Sequence[Sequence[str]], depth: int) -> Iterator[str]:
    """Each list of arguments, with `..` for a run of those that all have."""
    width = max(map(len, rows))
    columns = [_differences([row[at] if at < len(row) else "" for row in rows], depth) for at in range(width)]
    for number, row in enumerate(rows):
        cells = [column[number] for column in columns[: len(row)]]
        yield ", ".join(
            each for at, each in enumerate(cells) if each != _SAME or cells[at - 1 : at] != [_SAME]
        )


def _differences(texts: Sequence[str], depth: int = 20) -> list[str]:
    if len(set(texts)) == 1:
        return [_SAME] * len(texts)
    found, kinds = list(texts), defaultdict(list)
    for number, text in enumerate(texts):
        template, arguments = names.split_template(text)
        if arguments:
            kinds[template].append((number, arguments))
    for template, members in kinds.items() if depth else ():
        cells = _columns([arguments for _, arguments in members], depth - 1)
        for (number, _), cell in zip(members, cells, strict=True):
            found[number] = f"{template}<{cell}>"
    return found


class ShortNames:
    """For the kernels of one report."""

    def __init__(self, kernels: Iterable[str]) -> None:
        self._kernels = list(kernels)
        self._kin: dict[str, dict[str, str]] = {}
        self._words: dict[str, dict[str, list[str]]] = {}
        self._alike: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
        self._shown: dict[tuple[str, int], dict[str, str]] = {}

    @staticmethod
    def _bare(name: str) -> str:
        return names.without_arguments(names.without_parameters(names.demangle(name))).rpartition("::")[2]

    @staticmethod
    def _telling(kin: dict[str, str]) -> dict[str, str]:
        """With only the template arguments that differ, and for overloads the parameters that do."""
        qualified = [_without_signatures(names.without_parameters(each)) for each in kin.values()]
        brief = _differences(qualified) if len(set(qualified)) > 1 else qualified
        found, overloads = dict(zip(kin, brief, strict=True)), defaultdict(list)
        for name, text in zip(kin, qualified, strict=True):
            overloads[text].append(name)
        for members in (each for each in overloads.values() if each[1:]):
            for name, cell in zip(members, _columns([*map(names.parameter_types, members)], 1), strict=True):
                found[name] += f"({cell}) "  # the space keeps the parameters from being dropped
        return found

    def _fitted(self, kin: dict[str, str], width: int) -> dict[str, str]:
        plain = {name: shortened(text, width) for name, text in kin.items()}
        distinct = len(set(kin.values()))
        if distinct == 1 or (len(set(plain.values())) == distinct and max(map(len, plain.values())) <= width):
            return plain
        telling = self._telling(kin)
        brief = {name: shortened(text, width).rstrip() for name, text in telling.items()}
        return (
            brief
            if len(set(brief.values())) == distinct
            else {name: each.rstrip() for name, each in telling.items()}
        )

    def _by_words(self, bare: str, fitted: dict[str, str], width: int) -> dict[str, str]:
        """In place of names that would lose most of their text, or be cut to the same."""
        cut = Counter(clipped(text, width) for text in set(fitted.values()))
        hidden = [
            name for name, text in fitted.items() if len(text) > 2 * width or cut[clipped(text, width)] > 1
        ]
        if not hidden or len(fitted) == 1:
            return fitted
        if bare not in self._words:
            self._words[bare] = telling_words(self._kin[bare])
        template = clipped(bare, width * 3 // 5)
        room = width - len(f"{template}<> [10]")
        return fitted | {
            name: f"{template}<{fitted_words(self._words[bare][name], room) or _SAME}>" for name in hidden
        }

    def __call__(self, name: str, width: int) -> str:
        bare = self._bare(name)
        if bare not in self._kin:
            # A library has thousands of kernels, and a report names few. A plain name is part of its mangled one.
            likely = (each for each in self._kernels if bare in each or not bare.isidentifier())
            self._kin[bare] = {each: _readable(each) for each in likely if self._bare(each) == bare}
        if name not in self._kin[bare]:
            return clipped(shortened(_readable(name), width), width)
        if (bare, width) not in self._shown:
            fitted = self._by_words(bare, self._fitted(self._kin[bare], width), width)
            self._shown[bare, width] = {
                each: self._numbered(each, text, width) for each, text in fitted.items()
            }
        return self._shown[bare, width][name]

    def _numbered(self, name: str, text: str, width: int) -> str:
        """Kernels that nothing else tells apart are counted."""
        alike = self._alike[clipped(text, width), width]
        number = alike.setdefault(_readable(name), len(alike) + 1)
        mark = f" [{number}]" * (number > 1)
        return clipped(text, width - len(mark)) + mark
