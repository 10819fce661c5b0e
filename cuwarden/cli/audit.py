"""The `audit` command."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import cuwarden
from cuwarden.cli.options import GATE_FORMATS, Loading, loading
from cuwarden.cli.output import Format, complain, destinations, emit, name_damage, writing

profile_option = click.option(
    "--profile",
    type=click.Choice(["full", "backward", "forward", "exposed"]),
    default="full",
    show_default=True,
    help="The dynamic sites that count: all, returns, calls and branches, or those a memory bug can reach.",
)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@profile_option
@click.option("--all-sites", is_flag=True, help="List every dynamic site, not only the exposed ones.")
@click.option(
    "--require-protected",
    is_flag=True,
    help="Fail on any dynamic site in the profile that is not protected, and on code that was not read.",
)
@click.option("--no-advisories", is_flag=True, help="Look only at control flow, which is quicker.")
@click.option("--no-config", is_flag=True, help="Look for no configuration file.")
@loading
@writing(*GATE_FORMATS)
def audit(
    paths: tuple[str, ...],
    profile: str,
    all_sites: bool,
    require_protected: bool,
    no_advisories: bool,
    no_config: bool,
    formats: list[Format],
    output: Path | None,
    **options: Any,
) -> int:
    """List control-flow sites, with their targets and exposure."""
    targets, inputs = destinations(formats, output, paths), Loading(**options)
    artifact, config = inputs.load(paths), inputs.policy(no_config)
    result = cuwarden.audit(
        artifact,
        profile=profile,
        require_protected=require_protected,
        config=config,
        advisories=not no_advisories,
    )
    emit(result, targets, everything=all_sites)
    if not name_damage(result.skipped) and result.exit_code == 2:
        complain(f"{artifact.name}: no SASS to audit; {result.skipped[-1].reason}")
    return result.exit_code
