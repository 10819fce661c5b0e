"""`cuwarden run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from cuwarden.cli.options import Loading, loading, together
from cuwarden.cli.output import Format, destinations, emit, name_damage, writing

launching = together(
    click.option(
        "--launch", required=True, metavar="FILE", help="The launch file: buffers, kernels, arguments."
    ),
    click.option(
        "--timeout", type=float, metavar="SECONDS", help="The time limit on the GPU.  [default: 120]"
    ),
)


def given(**options: Any) -> dict[str, Any]:
    """Leaves the defaults to the library."""
    return {name: value for name, value in options.items() if value is not None}


@click.command()
@click.argument("path")
@launching
@click.option(
    "--device",
    type=click.Choice(["gpu", "cpu"]),
    default="gpu",
    help="CuPy, or the emulator.  [default: gpu]",
)
@click.option("--image", metavar="ID", help="The image to run, as `inspect` names it.")
@click.option(
    "--max-steps",
    type=click.IntRange(min=1),
    metavar="N",
    help="The emulator's limit on warp instructions for each block.  [default: 1000000]",
)
@click.option(
    "--save",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE.npz",
    help="Write every buffer here.",
)
@loading
@writing("text", "json")
def run(
    path: str,
    launch: str,
    timeout: float | None,
    device: str,
    image: str | None,
    max_steps: int | None,
    save: Path | None,
    formats: list[Format],
    output: Path | None,
    **options: Any,
) -> int:
    """Run a launch file on a GPU or in the emulator."""
    from cuwarden.runtime import running

    saved = [Format("npz", save)] if save else []
    targets = destinations([*saved, *formats], output, [path, launch])[len(saved) :]
    limits = given(timeout=timeout, max_steps=max_steps)
    result = running.run(Loading(**options).load(path), launch, device=device, image=image, **limits)
    if save:
        result.save(save)
    emit(result, targets)
    return name_damage(result.skipped) or result.exit_code
