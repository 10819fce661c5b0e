"""The gate."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import cuwarden
from cuwarden.cli.options import GATE_FORMATS, Loading, gating, loading
from cuwarden.cli.output import Format, destinations, emit, name_damage, writing


@click.command()
@click.argument("base")
@click.argument("head")
@click.option(
    "--fail-on",
    type=click.Choice(["never", "error", "warning", "structural", "change"]),
    help="What fails the gate. `structural` and `change` add verdicts to the errors.  [default: error]",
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
@click.option("--show", is_flag=True, help="Print the aligned listing of each changed kernel.")
@gating
@loading
@writing(*GATE_FORMATS)
def diff(
    base: str,
    head: str,
    fail_on: str | None,
    max_register_increase: int | None,
    max_instruction_increase_percent: float | None,
    everything: bool,
    show: bool,
    no_config: bool,
    formats: list[Format],
    output: Path | None,
    **options: Any,
) -> int:
    """Compare two builds kernel by kernel, and gate on what changed."""
    targets, inputs = destinations(formats, output, [base, head]), Loading(**options)
    result = cuwarden.compare(
        inputs.load(base),
        inputs.load(head),
        config=inputs.policy(no_config),
        fail_on=fail_on,
        max_register_increase=max_register_increase,
        max_instruction_increase_percent=max_instruction_increase_percent,
        listings=show or any(each.name == "html" for each in targets),
        all_figures=any(each.name in ("json", "html") for each in targets),
    )
    for target in targets:
        emit(
            result if show or target.name == "html" else result.without_listings(),
            [target],
            everything=everything,
        )
    name_damage(result.skipped)
    return result.exit_code
