"""Finds, reads and validates `cuwarden.toml`, or `[tool.cuwarden]` in `pyproject.toml`."""

from __future__ import annotations

import difflib
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from cuwarden.binaries.sniff import decode
from cuwarden.errors import UsageError
from cuwarden.findings.finding import Severity
from cuwarden.gate import assumptions, fingerprints
from cuwarden.gate.policy import INCREASES, LIMITS, Budget, Pattern, Policy, Scope, Waiver
from cuwarden.gate.ruling import FAIL_ON
from cuwarden.isa.arch import Arch
from cuwarden.program.settings import ISAS, arch_matches, listed

Config: TypeAlias = str | os.PathLike[str] | Mapping[str, object] | bool | None
"""A file, the table that it would hold, or True for the file found upwards from the working directory."""

_TOP_KEYS = ("fail_on", "effort", "rules", "budget", "waiver", "assume")
_SCOPE_KEYS = ("kernel", "arch", "isa")
_DEMANDS = (*LIMITS, *INCREASES, "require", "forbid")
_NESTED = "tool.cuwarden."
_OWN_TABLE = re.compile(r"^[ \t]*\[+[ \t]*tool[ \t]*\.[ \t]*[\"']?cuwarden\b", re.MULTILINE)
_FIRST_LETTER = re.compile(r"(?<!\d)[A-Za-z]")


def one_of(word: object, valid: Collection[str], what: str) -> str:
    if isinstance(word, str) and word in valid:
        return word
    nearest = difflib.get_close_matches(str(word)[:200].lower(), list(valid), 1, 0)[0]
    choices = f" (one of {', '.join(valid)})" * (len(valid) <= 7)
    raise UsageError(f"unknown {what} {word!r}; the nearest is {nearest!r}{choices}")


@contextmanager
def _inside(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None


def _table(value: object, keys: Collection[str], what: str = "key") -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"expected a table, and got {value!r}")
    for key in value:
        one_of(key, keys, what)
    return value


def _strings(table: Mapping[str, Any], key: str) -> tuple[str, ...]:
    if key not in table:
        return ()
    value = table[key]
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str) and each.strip() for each in items) or (
        key in _SCOPE_KEYS and not items
    ):
        raise UsageError(f"{key} is {value!r}; expected a string or a list of strings, not empty")
    return tuple(dict.fromkeys(each.strip() for each in items))


def _number(table: Mapping[str, Any], key: str) -> float:
    value = table[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise UsageError(f"{key} is {value!r}; expected a number, 0 or more")
    if key == "min_occupancy" and value > 1:
        raise UsageError(f"{key} is {value!r}; expected a fraction from 0 to 1")
    return value


def _scope(table: Mapping[str, Any]) -> Scope:
    archs = listed(_strings(table, "arch"))
    for each in archs:
        arch_matches(Arch(0), each)
    return Scope(_strings(table, "kernel"), archs, one_of(table.get("isa", "all"), ISAS, "isa"))


def _pattern(text: str, scope: Scope) -> Pattern:
    """SASS is written in capitals and PTX in small letters, so the first letter tells which is meant."""
    from cuwarden.gate.instructions import is_known

    if re.search(r"[\s,]", text):
        raise UsageError(f"{text!r} is not one mnemonic; list several, and leave operands out")
    letter = _FIRST_LETTER.search(text)
    isa = "ptx" if letter and letter[0].islower() else "sass"
    if scope.isa not in ("all", isa):
        if text[0].isalpha():
            raise UsageError(
                f"{text!r} is written like {isa.upper()}, and the budget is for {scope.isa.upper()}"
            )
        isa = scope.isa
    other = Pattern(text.upper(), "sass") if isa == "ptx" else Pattern(text.lower(), "ptx")
    if not is_known(Pattern(text, isa)) and is_known(other):
        raise UsageError(f"{text!r} is no {isa.upper()} instruction; {other.isa.upper()} has {other.text!r}")
    return Pattern(text, isa)


def _budget(value: object, name: str) -> Budget:
    table = _table(value, (*_SCOPE_KEYS, *_DEMANDS))
    scope = _scope(table)
    limits = {key: _number(table, key) for key in (*LIMITS, *INCREASES) if key in table}
    require, forbid = (
        tuple(_pattern(text, scope) for text in _strings(table, key)) for key in ("require", "forbid")
    )
    if not (limits or require or forbid):
        raise UsageError("it sets no limit; add one such as max_registers, require or forbid")
    return Budget(name, scope, limits, require, forbid)


def _rule_ids() -> Collection[str]:
    from cuwarden.findings.registry import all_rules

    return all_rules().keys()


def _waiver(value: object, name: str) -> Waiver:
    table = _table(value, (*_SCOPE_KEYS, "finding", "rule", "reason", "up_to", "topic"))
    findings = tuple(each.lower() for each in _strings(table, "finding"))
    if "finding" in table and not (findings and all(map(fingerprints.WRITTEN.fullmatch, findings))):
        raise UsageError(f'finding is {table["finding"]!r}; expected an id from a report, such as "3fa81c07"')
    if not findings and "rule" not in table:
        raise UsageError("it needs a rule, or a finding's id")
    for key in ("reason", *(each for each in ("rule", "topic") if each in table)):
        if not isinstance(table.get(key), str) or not table[key].strip():
            raise UsageError(f"it needs a {key}, as a string that is not empty")
    return Waiver(
        name,
        _scope(table),
        one_of(table["rule"], _rule_ids(), "rule") if "rule" in table else None,
        table["reason"].strip(),
        _number(table, "up_to") if "up_to" in table else None,
        table.get("topic"),
        findings,
    )


def _numbered(table: Mapping[str, Any], key: str, prefix: str) -> Iterator[tuple[object, str]]:
    entries = table.get(key, [])
    if not isinstance(entries, list | tuple):
        raise UsageError(f"{key} is a list of tables; head each with [[{prefix}{key}]]")
    return ((entry, f"{key} {number}") for number, entry in enumerate(entries, 1))


def _policy(value: object, path: str | None, prefix: str) -> Policy:
    if isinstance(value, Mapping) and (stray := next((key for key in value if key in _DEMANDS), None)):
        raise UsageError(f"unknown key {stray!r} at the top; it belongs under [[{prefix}budget]]")
    table = _table(value, _TOP_KEYS)
    severities: dict[str, Severity | None] = {}
    if "rules" in table:
        with _inside("rules"):
            for rule, word in _table(table["rules"], _rule_ids(), "rule").items():
                level = one_of(word, (*map(str, Severity), "off"), f"severity of {rule}")
                severities[rule] = None if level == "off" else Severity(level)
    budgets, waivers = [], []
    for entry, name in _numbered(table, "budget", prefix):
        with _inside(name):
            budgets.append(_budget(entry, name))
    for entry, name in _numbered(table, "waiver", prefix):
        with _inside(name):
            waivers.append(_waiver(entry, name))
    assumed = []
    for entry, name in _numbered(table, "assume", prefix):
        with _inside(name):
            own = _table(entry, (*_SCOPE_KEYS, *assumptions.KEYS))
            assumed.append(assumptions.Assumed(name, _scope(own), assumptions.read_assumption(own)))
    effort = one_of(table.get("effort", "default"), assumptions.EFFORTS, "effort")
    fail_on = one_of(table.get("fail_on", "error"), FAIL_ON, "fail_on")
    return Policy(path, fail_on, severities, tuple(budgets), tuple(waivers), prefix, effort, tuple(assumed))


def _text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    return decode(data)


def _parsed(text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"not valid TOML: {error}") from None


def _own_table(document: Mapping[str, Any]) -> object:
    tools = document.get("tool")
    return tools.get("cuwarden") if isinstance(tools, dict) else None


def _configures(path: Path) -> bool:
    """Another tool's mistake in `pyproject.toml` is no concern unless the file has our table."""
    with _inside(str(path)):
        text = _text(path)
    try:
        return _own_table(_parsed(text)) is not None
    except UsageError:
        return bool(_OWN_TABLE.search(text))


def find() -> Path | None:
    """The nearest one upwards from the working directory. `cuwarden.toml` comes first within a folder."""
    try:
        start = Path.cwd()
    except OSError:
        return None
    for depth, folder in enumerate((start, *start.parents)):
        shown = Path(*[".."] * depth)
        if os.path.lexists(folder / "cuwarden.toml"):
            return shown / "cuwarden.toml"
        if os.path.isfile(folder / "pyproject.toml") and _configures(shown / "pyproject.toml"):  # noqa: PTH113
            return shown / "pyproject.toml"
    return None


def _read(path: Path) -> Policy:
    with _inside(str(path)):
        document = _parsed(_text(path))
        own = _own_table(document)
        if own is None and path.name != "pyproject.toml":
            return _policy(document, str(path), "")
        if own is None:
            raise UsageError("it has no [tool.cuwarden] table")
        if stray := next((key for key in _TOP_KEYS if key in document), None):
            raise UsageError(f"{stray} stands outside [tool.cuwarden]; write it as {_NESTED}{stray}")
        return _policy(own, str(path), _NESTED)


def policy_of(config: Config, fail_on: str | None = None, **demands: object) -> Policy:
    """`fail_on`, and `demands` by a budget's keys, override the configuration."""
    source = find() if config is True else config
    if source is None or isinstance(source, bool):
        policy = Policy()
    elif isinstance(source, Mapping):
        with _inside("the configuration"):
            policy = _policy(source, None, "")
    else:
        policy = _read(Path(source))
    _table(demands, _DEMANDS, "limit")
    given = {key: value for key, value in demands.items() if value is not None and value not in ((), [])}
    return policy.overridden(
        None if fail_on is None else one_of(fail_on, FAIL_ON, "fail_on"),
        _budget(given, "the limits given") if given else None,
    )
