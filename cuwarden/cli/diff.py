"""The gate."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import cuwarden
from cuwarden.cli.options import Loading, loading
from cuwarden.cli.output import Format, destinations, emit, name_damage, writing


@click.command()
@click.argument("base")
@click.argument("head")
@click.option(
    "--fail-on",
    type=click.Choice(["never", "error", "warning", "structural", "change"]),
    default="error",
    show_default=True,
    help="What fails the gate. `structural` and `change` add verdicts to the errors.",
)
@click.option(
    "--max-register-increase",
    type=click.IntRange(min=0),
    metavar="N",
    help="Per kernel; virtual registers on PTX.",
)
@click.option(
    "--max-instruction-increase-percent", type=click.FloatRange(min=0), metavar="P", help="Per kernel."
)
@click.option(
    "--all", "everything", is_flag=True, help="Show every finding and changed kernel, not only the worst."
)
@click.option("--show", is_flag=True, help="Print the aligned listing of each changed kernel.")
@loading
@writing("text", "json")
def diff(
    base: str,
    head: str,
    fail_on: str,
    max_register_increase: int | None,
    max_instruction_increase_percent: float | None,
    everything: bool,
    show: bool,
    formats: list[Format],
    output: Path | None,
    **options: Any,
) -> int:
    """Compare two builds kernel by kernel, and gate on what changed."""
    targets, inputs = destinations(formats, output, [base, head]), Loading(**options)
    result = cuwarden.compare(
        inputs.load(base),
        inputs.load(head),
        fail_on=fail_on,
        max_register_increase=max_register_increase,
        max_instruction_increase_percent=max_instruction_increase_percent,
        listings=show,
    )
    emit(result, targets, everything=everything)
    name_damage(result.skipped)
    return result.exit_code
