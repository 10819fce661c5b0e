"""Options, output, tools and the cache, as the reading commands use them."""

import json
import os
import re
import subprocess
import sys

import pytest

from cuwarden.program.cache import Cache
from tests import nvidia, samples


def spawned(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "cuwarden", *arguments], cwd=nvidia.ROOT, text=True, **options
    )


def test_help_imports_nothing_heavy():
    ran = spawned("--help", capture_output=True, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +(\w+)$", ran.stderr, re.MULTILINE))
    assert "click" in imported
    assert not imported & {"numpy", "lark", "networkx", "rich", "elftools"}


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    ran = spawned("inspect", samples.fatbin(), stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_workers_change_nothing():
    arguments = ["inspect", nvidia.library("nvjpeg"), "--isa=sass", "--format=json"]
    one, two = (spawned(*arguments, f"--jobs={jobs}", capture_output=True).stdout for jobs in (1, 2))
    assert one == two
    assert len(json.loads(one)["kernels"]) == 2490


def test_several_formats_in_one_run(cli, tmp_path):
    arguments = ["cfg", samples.fatbin(), "--arch=sm_90"]
    ran = cli(*arguments, f"--format=json={tmp_path / 'a'}", f"--format=dot={tmp_path / 'b'}")
    functions = json.loads((tmp_path / "a").read_text())["functions"]
    assert f"scale: {len(functions[0]['blocks'])} blocks" in ran.out
    drawn = re.findall(r"f0_b(\d+) -> f0_b(\d+)", (tmp_path / "b").read_text())
    assert drawn == [(str(edge["from"]), str(edge["to"])) for edge in functions[0]["edges"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cfg"], "2 kernels match"),
        (["inspect", "--kernel=none"], "nothing matches"),
        (["inspect", "--arch=ampere"], "not an architecture"),
        (["inspect", "--format=xml"], "expected one of"),
        (["inspect", "--assemble=sm_75"], "cannot be assembled"),
    ],
)
def test_bad_usage(arguments, message, cli):
    ran = cli(*arguments, samples.fatbin())
    assert (ran.code, message in ran.err) == (2, True)


def test_a_report_never_replaces_its_input(cli, tmp_path):
    (path := tmp_path / "k.ptx").write_bytes(samples.ptx())
    assert cli("inspect", path, "-o", path).code == 2
    assert path.read_bytes() == samples.ptx()


def test_doctor(cli, monkeypatch):
    monkeypatch.setenv("CUWARDEN_PTXAS", "no-such-program")
    tools = {tool["name"]: tool for tool in cli("doctor", "--format=json").json["tools"]}
    assert tools["nvdisasm"]["path"] == str(nvidia.CUDA / "bin/nvdisasm")
    assert "CUWARDEN_PTXAS" in tools["ptxas"]["problem"]
    assert "disables --assemble" in cli("doctor").out


def test_a_damaged_or_unusable_cache_changes_nothing(tmp_path):
    def shown(folder):
        ran = spawned(
            "cfg", cubin, capture_output=True, env={**os.environ, "CUWARDEN_CACHE_DIR": str(folder)}
        )
        return ran.returncode, ran.stdout, ran.stderr

    cubin = nvidia.cubin(samples.SCALE)
    cold = shown(tmp_path)
    (stored,) = tmp_path.iterdir()
    assert (cold[0], shown(tmp_path), shown(stored / "below-a-file")) == (0, cold, cold)
    stored.write_bytes(stored.read_bytes()[::-1])
    assert shown(tmp_path) == cold


def test_the_cache_is_bounded(tmp_path):
    cache, entries = Cache(tmp_path, max_bytes=200_000), {bytes([n]): os.urandom(20_000) for n in range(50)}
    for key, value in entries.items():
        cache.put({key: value})
    kept = cache.get(entries)
    assert bytes([49]) in kept
    assert len(kept) <= 10
    assert kept.items() <= entries.items()
