"""Runs every command that reads a build on one that it must refuse."""

import tempfile
from pathlib import Path

from tests import samples

COMMANDS = ("inspect", "cfg", "audit", "check", "snapshot", "extract", "both", "head", "base")


def refused(cli, path, cause="", good=None, commands=COMMANDS):
    """Each gives exit 2 and one line, beside which only a syntax error's source may stand."""
    good = good or samples.fatbin()
    with tempfile.TemporaryDirectory() as folder:
        lines = {
            "check": ["check", path, "--max-registers=255", "--fail-on=never"],
            "snapshot": ["snapshot", path, "-o", Path(folder, "k.cwsnap")],
            "extract": ["extract", path, "-o", folder],
            "both": ["diff", path, path],
            "head": ["diff", good, path, "--fail-on=never"],
            "base": ["diff", path, good],
        }
        for command in commands:
            ran = cli(*lines.get(command, [command, path]))
            said = {line for line in ran.err.splitlines() if not line.startswith("  | ")}
            assert (ran.code, len(said)) == (2, 1), (command, ran)
            assert str(path) in ran.err, (command, ran)
            assert cause in ran.err, (command, ran)
        assert not Path(folder, "k.cwsnap").exists()
