"""The command line. Nothing heavy is imported until a command runs."""

from __future__ import annotations

import gc
import os
import signal
import sys
from typing import NoReturn

import click

from cuwarden.cli import audit, baselines, corpus, diff, harden, reading, run, time
from cuwarden.errors import CuwardenError
from cuwarden.version import __version__

COULD_NOT_CHECK = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="cuwarden")
def cli() -> None:
    """Static analysis of NVIDIA GPU code, with no GPU.

    A PATH is PTX, a SASS listing, a cubin, a fatbin, a host object, archive, library or executable, a wheel, a
    snapshot, a folder of these, or a .cu file.

    Exit codes: 0 passed, 1 a gate failed, 2 could not check.
    """


for command in (
    reading.inspect,
    reading.cfg,
    reading.extract,
    reading.doctor,
    diff.diff,
    baselines.snapshot,
    baselines.check,
    baselines.explain,
    audit.audit,
    harden.harden,
    run.run,
    time.time,
    corpus.corpus,
):
    cli.add_command(command)


def _run() -> int:
    from cuwarden.cli.output import complain

    try:
        code = cli.main(prog_name="cuwarden", standalone_mode=False)
    except click.ClickException as error:
        error.show()
    except click.Abort:
        return 128 + signal.SIGINT
    except CuwardenError as error:
        complain(str(error))
    except MemoryError:
        complain("out of memory; try --jobs 1, --arch or --kernel")
    except Exception:  # Python would exit with 1, which means that a gate failed
        import traceback

        traceback.print_exc()
        complain("this is a bug in cuwarden; nothing was checked")
    else:
        return code if isinstance(code, int) else 0
    return COULD_NOT_CHECK


def main() -> NoReturn:
    # Nothing here multiplies matrices, and BLAS threads slow both the start and forking.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000, 20, 20)  # analysis makes millions of small objects and few cycles
    sys.exit(_run())
