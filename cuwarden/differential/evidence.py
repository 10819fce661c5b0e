"""What running both builds of one kernel showed, as plain data that can be cached and sent between processes."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from cuwarden.diff.results import Agreement, Results
from cuwarden.sanitizer.outcome import Bug


@dataclass(frozen=True, slots=True)
class Sighting:
    bug: Bug
    """As the head shows it."""
    base_launch: dict[str, Any] | None = None
    """The tables of the same launch for the base."""
    amount: float | None = None


@dataclass(frozen=True, slots=True)
class Evidence:
    results: Results
    sightings: list[Sighting] = field(default_factory=list)
    harmless: list[str] = field(default_factory=list)
    """The rules whose kind of harm the runs would have shown, and did not."""
    unexercised: list[int] = field(default_factory=list)
    """Offsets in the base of what never ran, and of tests that always came out the same way."""
    unexercised_lines: list[tuple[str, int]] = field(default_factory=list)
    """The same for PTX, whose instructions the runs know only by their lines."""
    remarks: dict[str, str] = field(default_factory=dict)
    """By rule, what the runs add to its first finding, such as how a far block shows that an index wraps."""
    same_values: bool = False
    """The builds agree wherever both run to their end."""
    unrelated: bool = False
    """Their parameters differ by more than a few numbers, and no way to call them alike was found."""

    @classmethod
    def untested(cls, reason: str) -> Evidence:
        return cls(Results(Agreement.UNTESTED, reason))

    def stored(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def restored(cls, data: bytes) -> Evidence:
        fields = json.loads(data)

        def sighting(each: dict[str, Any]) -> Sighting:
            bug = Bug(**{**each["bug"], "lines": list(map(tuple, each["bug"]["lines"]))})
            return Sighting(bug, each["base_launch"], each["amount"])

        return cls(
            Results(**{**fields["results"], "outcome": Agreement(fields["results"]["outcome"])}),
            list(map(sighting, fields["sightings"])),
            fields["harmless"],
            fields["unexercised"],
            list(map(tuple, fields["unexercised_lines"])),
            fields["remarks"],
            fields["same_values"],
            fields["unrelated"],
        )
