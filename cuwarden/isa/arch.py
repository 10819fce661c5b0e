"""Architecture names, and which code runs on which GPU."""

from __future__ import annotations

import re
from dataclasses import dataclass

from cuwarden.errors import UsageError

ANALYSED = range(75, 122)
"""SASS is decoded for sm_75 to sm_121. Others get their resources and a byte comparison."""

_NAME = re.compile(r"(?:sm_?|compute_|lto_)?(\d{2,3})([af]?)", re.IGNORECASE)


@dataclass(frozen=True, slots=True, order=True)
class Arch:
    """`sm_90a` is `Arch(90, "a")`. The suffix `a` ties code to one chip, `f` to one family."""

    number: int
    suffix: str = ""

    @classmethod
    def parse(cls, name: str) -> Arch:
        match = _NAME.fullmatch(name.strip())
        if not match:
            raise UsageError(f"{name!r} is not an architecture; write it like sm_90 or sm_90a")
        return cls(int(match[1]), match[2].lower())

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    @property
    def major(self) -> int:
        return self.number // 10

    @property
    def analysed(self) -> bool:
        return self.number in ANALYSED

    def sass_runs_on(self, gpu: int) -> bool:
        """Whether a cubin for this architecture loads on the GPU with that number."""
        if gpu == self.number:
            return True
        # Tegra chips are outside binary compatibility.
        if self.suffix == "a" or {gpu, self.number} & {53, 62, 72, 87, 101}:
            return False
        return gpu // 10 == self.major and gpu > self.number

    def ptx_runs_on(self, gpu: int) -> bool:
        """Whether the driver can compile PTX for this target for the GPU with that number."""
        return self.sass_runs_on(gpu) if self.suffix else gpu >= self.number
