"""The `corpus` command."""

from __future__ import annotations

from pathlib import Path

import click

from cuwarden.cli.options import cores
from cuwarden.cli.output import Format, destinations, emit, name_damage, writing
from cuwarden.cli.progress import ProgressLine


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--pair", "-p", multiple=True, metavar="GLOB", help="Only the pairs with these names.")
@click.option("--arch", multiple=True, metavar="sm_90", help="Only these of the manifest's architectures.")
@click.option(
    "--isa", type=click.Choice(["sass", "ptx", "all"]), default="all", help="Only this instruction set."
)
@click.option(
    "--jobs", "-j", type=click.IntRange(min=1), metavar="N", help="Processes to use.  [default: every core]"
)
@click.option("--no-cache", is_flag=True, help="Neither read nor write the cache.")
@click.option("--time", is_flag=True, help="Also time each pair that has a launch.toml, on a GPU.")
@click.option("--all", "everything", is_flag=True, help="Show the message of every finding.")
@writing("text", "json")
def corpus(
    folder: Path,
    pair: tuple[str, ...],
    arch: tuple[str, ...],
    isa: str,
    jobs: int | None,
    no_cache: bool,
    time: bool,
    everything: bool,
    formats: list[Format],
    output: Path | None,
) -> int:
    """Build and score a folder of labelled pairs.

    DIR has an expected.toml, and a folder for each pair with `before` and `after` as .cu, .ptx or .py (Triton).
    Building runs the folder's code and compiler flags, so give only a folder that you trust.
    """
    from cuwarden.corpus.manifest import MANIFEST
    from cuwarden.corpus.scoring import score_corpus

    targets = destinations(formats, output, [str(folder / MANIFEST)])
    with ProgressLine() as progress:
        result = score_corpus(
            folder,
            pair=pair,
            arch=arch,
            isa=isa,
            time=time,
            cache=not no_cache,
            jobs=jobs or cores(),
            progress=progress,
        )
    emit(result, targets, everything=everything)
    name_damage(result.skipped)
    return result.exit_code
