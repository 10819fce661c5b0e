"""Exit code 1 means only that a gate failed, and an output costs nobody a file."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile

import pytest

import cuwarden
from tests import nvidia, samples

STORE = "st.global.u32 [%rd0], {};\nret;"
FORMATS = ("text", "json", "markdown", "sarif", "junit", "html")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working directory with two builds that differ and pass."""
    monkeypatch.chdir(tmp_path)
    for side, value in (("base", 1), ("head", 2)):
        (tmp_path / side).mkdir()
        (tmp_path / side / "k.ptx").write_bytes(samples.ptx(STORE.format(value)))
    return tmp_path


def in_shell(line, limit=None, **variables):
    return subprocess.run(
        ["sh", "-c", f'exec "$0" -m cuwarden {line}', sys.executable],
        # Under a limit on file size, Python would leave its bytecode cut short.
        env={**os.environ, "PYTHONPATH": str(nvidia.ROOT), "PYTHONDONTWRITEBYTECODE": "1", **variables},
        capture_output=True,
        text=True,
        preexec_fn=(lambda: resource.setrlimit(limit[0], (limit[1], limit[1]))) if limit else None,
    )


def assert_one_line(ran, words):
    assert (ran.returncode, len(ran.stderr.splitlines())) == (2, 1), ran.stderr
    assert words in ran.stderr


@pytest.mark.parametrize("line", ["diff base head --fail-on change", "--help"])
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_output_that_cannot_be_written(here, line, redirection):
    assert_one_line(in_shell(f"{line} {redirection}"), "cuwarden: ")


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "<&- >&- 2>&-"])
def test_an_error_that_cannot_be_told_is_still_exit_code_2(here, redirection):
    assert in_shell(f"diff base absent {redirection}").returncode == 2
    assert in_shell(f"diff --unknown {redirection}").returncode == 2


def test_a_stream_that_is_not_needed_may_be_closed(here):
    assert in_shell("diff base head -o report.txt <&- >&- 2>&-").returncode == 0
    assert (here / "report.txt").read_text().startswith("PASSED")


def test_a_report_that_is_cut_short_is_no_pass(here):
    limit = resource.RLIMIT_FSIZE, 100
    ran = in_shell("diff base head --effort none --no-cache --format json >out", limit, PYTHONUNBUFFERED="1")
    assert_one_line(ran, "standard output cannot be written")


def test_no_temporary_space(here, cli, monkeypatch):
    arguments = "diff", "base", "head", "--assemble=sm_80", "--no-cache"
    assert_one_line(in_shell(" ".join(arguments), (resource.RLIMIT_FSIZE, 0)), "temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(here / "absent"))
    ran = cli(*arguments)
    assert (ran.code, len(ran.err.splitlines())) == (2, 1)


@pytest.mark.parametrize("megabytes", [40, 95, 105, 150])
def test_no_memory(here, megabytes):
    pair = nvidia.cubin(samples.SCALE), nvidia.cubin(samples.OTHER_SCALE)
    limit = resource.RLIMIT_AS, megabytes << 20
    ran = in_shell(f"diff {pair[0]} {pair[1]} --fail-on never --no-cache --jobs 1", limit)
    if ran.returncode or megabytes < 100:
        assert_one_line(ran, "cuwarden: ")


def test_a_killed_worker(tmp_path):
    tool = tmp_path / "nvdisasm"
    tool.write_text("#!/bin/sh\nkill -9 $PPID\n")
    tool.chmod(0o755)
    in_workers = "import cuwarden.diff.judging as j; j._SMALLEST_TASK = 1; j._MOST_AT_ONCE = 0"
    program = f"{in_workers}; from cuwarden.cli import main; main()"
    pair = samples.fatbin(), samples.fatbin(samples.OTHER_SCALE)
    ran = subprocess.run(
        [sys.executable, "-c", program, "diff", *pair, "--isa=sass", "--no-cache", "--jobs=2"],
        cwd=nvidia.ROOT,
        env={**os.environ, "CUWARDEN_NVDISASM": str(tool), "TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert_one_line(ran, "a worker process died")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_output_goes_through_a_link(here, cli, link):
    (here / "real").write_text("old")
    link("real", "link")
    assert cli("diff", "base", "head", "-o", "link").code == 0
    assert (here / "link").samefile("real")
    assert (here / "real").read_text().startswith("PASSED")
    assert cli("diff", "base", "absent", "-o", "link").code == 2
    assert not (here / "real").exists() or (here / "real").read_text() == ""
    assert cli("snapshot", "base", "-o", "link").code == 0
    assert cuwarden.load(here / "real").kernels


def test_a_log_behind_dev_stdout_is_added_to(here):
    (here / "log").write_text("earlier\n")
    assert in_shell("diff base head -o /dev/stdout >>log").returncode == 0
    assert (here / "log").read_text().startswith("earlier\nPASSED")


@pytest.mark.parametrize(
    "command", ["diff base head -o {}", "diff base head --format json={}", "snapshot head -o {}"]
)
@pytest.mark.parametrize(
    "name", ["head/k.ptx", "head/k.json", "soft", "hard", "k.cuh", "cuwarden.toml", "named.toml", "alias"]
)
def test_no_output_replaces_an_input_or_the_configuration(here, cli, command, name):
    (here / "head/k.json").write_text(json.dumps({"shared": 0, "num_warps": 4}))
    for each in ("cuwarden.toml", "named.toml", "k.cuh"):
        (here / each).write_text("# kept\n")
    (here / "soft").symlink_to("head/k.ptx")
    (here / "hard").hardlink_to("head/k.ptx")
    (here / "alias").hardlink_to("cuwarden.toml")
    before = (here / name).read_bytes()
    ran = cli(*command.format(name).split(), "--config=named.toml")
    assert (ran.code, "would overwrite" in ran.err) == (2, True)
    assert (here / name).read_bytes() == before


def test_a_report_may_lie_in_an_input_folder_and_be_renewed(here, cli):
    for _ in range(2):
        assert cli("diff", "base", "head", "--format=json=head/report.json").code == 0
        assert cli("cfg", "head", "-o", "head/graph.txt").code == 0


@pytest.mark.parametrize(
    "rest",
    [
        "absent",
        "head --config=absent",
        "head --fail-on=sometimes",
        "head --unknown",
        "",
        "head -o head/k.ptx",
    ],
)
def test_exit_code_2_leaves_no_earlier_report(here, cli, rest):
    outputs = [word for name in FORMATS for word in ("--format", f"{name}=report.{name}")]
    assert cli("diff", *outputs, "base", "head").code == 0
    assert len(list(here.glob("report.*"))) == len(FORMATS)
    assert cli("diff", *outputs, "base", *rest.split()).code == 2
    assert not list(here.glob("report.*"))


def test_one_report_that_cannot_be_written_takes_the_others_with_it(here, cli):
    assert cli("diff", "base", "head", "--format=json=first", "-o", "/dev/full").code == 2
    assert not (here / "first").exists()


def test_a_mistyped_command_removes_no_other_file(here, cli):
    (here / "notes").write_text("mine")
    assert cli("diff", "base", "-o", "notes").code == 2
    assert (here / "notes").read_text() == "mine"


def test_a_files_first_kernel_is_added(here, cli):
    helper = "__device__ int twice(int x) { return 2 * x; }\n"
    base, head = nvidia.cubin(helper), nvidia.cubin(helper + "__global__ void k(int* p) { *p = twice(*p); }")
    ran = cli("diff", base, head, "--format=json")
    assert (ran.code, [each["verdict"] for each in ran.json["kernels"]]) == (0, ["added"])
    assert "has no kernels" in ran.json["notices"][0]
    assert cli("diff", base, head, "--fail-on=change").code == 1
    # Nothing at all on one side is still a missing build.
    (here / "empty").mkdir()
    assert [cli("diff", *pair).code for pair in (("empty", head), (base, base), (head, base))] == [2, 2, 2]


def test_a_baseline_is_never_compared_with_itself(here, cli):
    assert cli("snapshot", "base", "-o", "out/base.cwsnap").code == 0
    ran = cli("diff", "out/base.cwsnap", "out")
    assert (ran.code, "which is the other build" in ran.err) == (2, True)
    shutil.copy("base/k.ptx", "head/old.ptx")
    ran = cli("diff", "head/old.ptx", "head", "--format=json")
    assert [each["verdict"] for each in ran.json["kernels"]] == ["semantic"]


def test_hardening_a_library_leaves_no_complaint_at_exit(here):
    source = """__device__ __noinline__ int f(int x) { return x < 2 ? x : f(x - 1) + f(x - 2); }
    __global__ void k(int *p) { *p = f(*p); }"""
    library = nvidia.nvcc(source, "-shared", "-Xcompiler", "-fPIC", "-arch=sm_80", "-cudart", "none")
    ended = in_shell(f"harden '{library}' -o hardened.so")
    assert ended.returncode == 0, ended.stderr
    assert "leaked" not in ended.stderr
