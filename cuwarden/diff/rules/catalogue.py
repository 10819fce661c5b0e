"""A rule is a function with its id and severity beside it. Its docstring is its explanation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from cuwarden.diff.results import NO_EVIDENCE, Evidence, Finding, Severity

Subject = TypeVar("Subject")


@dataclass(frozen=True, slots=True)
class Hit:
    """What a rule has to say."""

    message: str
    base: Evidence = NO_EVIDENCE
    head: Evidence = NO_EVIDENCE
    count: int = 1


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    severity: Severity
    explanation: str

    def finding(self, hit: Hit | str) -> Finding:
        hit = Hit(hit) if isinstance(hit, str) else hit
        return Finding(self.id, self.severity, hit.message, hit.count, hit.base, hit.head)


RULES: dict[str, Rule] = {}


class RuleSet(Generic[Subject]):
    """The rules that look at one kind of subject. One id may have a function in several sets."""

    def __init__(self) -> None:
        self._checks: list[tuple[str, Callable[[Subject], Iterable[Hit | str]]]] = []

    def rule(
        self, identifier: str, severity: Severity | None = None
    ) -> Callable[[Callable[[Subject], Iterable[Hit | str]]], Callable[[Subject], Iterable[Hit | str]]]:
        """Without a severity, the function adds to a rule that another one defines."""

        def register(
            check: Callable[[Subject], Iterable[Hit | str]],
        ) -> Callable[[Subject], Iterable[Hit | str]]:
            if severity:
                RULES[identifier] = Rule(
                    identifier, severity, " ".join((inspect.getdoc(check) or "").split())
                )
            self._checks.append((identifier, check))
            return check

        return register

    def apply(self, subject: Subject) -> Iterator[Finding]:
        for identifier, check in self._checks:
            yield from map(RULES[identifier].finding, check(subject))
