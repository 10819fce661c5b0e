"""The work that is timed, and its targets."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import FIRST_RELEASE, Run, timed
from tests import nvidia

PEERS = nvidia.BUILD / "peers" / "bin"
_NPP_VERDICTS = r"\b158 structural"
_ONE_PROCESS = ("--jobs", "1", "--arch", "sm_90")
_DIFF, _STATIC = ("diff", "--no-config"), ("--effort", "none")
_ONE_CHANGED = r"\b1 (semantic|structural)"
_CUOBJDUMP = nvidia.CUDA / "bin" / "cuobjdump"
_PARSE = "import sys; {}; print('parsed', sum(bool(parse(open(each).read(){})) for each in sys.argv[1:]))"
_OUR_PARSER = "from cuwarden.parsers.ptx import parse_ptx as parse"

Inputs = dict[str, list[str]]


@dataclass(frozen=True, slots=True)
class Row:
    work: str
    peer: str
    target: float
    """The peer's time over cuwarden's."""
    needs: tuple[str, ...]
    ours: Callable[[Inputs], Run]
    theirs: Callable[[Inputs], Run]


def _cuwarden(expected, *arguments):
    return timed([Path(sys.executable).with_name("cuwarden"), *arguments], expected, codes=(0, 1))


def _diff(expected, *arguments):
    return _cuwarden(expected, *_DIFF, *arguments)


def _first_release(paths, expected, *arguments):
    return timed([sys.executable, *paths["first release"], *arguments], expected, codes=(0, 1))


def _against_first_release(work, needs, expected, command, *options):
    """`options` leave out the work that the first release did not do."""
    return Row(
        f"`{' '.join((command[0], *options))}` of {work}",
        f"cuwarden at {FIRST_RELEASE}",
        1,
        (needs, "first release"),
        lambda paths: _cuwarden(expected, *command, *options, *paths[needs]),
        lambda paths: _first_release(paths, expected, *command, *paths[needs]),
    )


def _diff_instances(paths):
    return _diff(r"Results: 96 untested, 3 the same but for rounding, 1 the same on", *paths["instances"][:2])


def _compiled(form, source):
    nvcc = nvidia.CUDA / "bin" / "nvcc"
    return timed([nvcc, form, "-arch=sm_90", "-lineinfo", source, "-o", "/dev/stdout"], "normalise")


def _cuxray(paths):
    return timed([PEERS / "cuxray", "diff", *paths], r"\w")


def _cuobjdump(expected, options, paths):
    runs = [timed([_CUOBJDUMP, *options, path], expected) for path in paths]
    return Run(sum(run.seconds for run in runs), max(run.peak_bytes for run in runs))


def _parsed(python, imports, more, paths):
    return timed([python, "-c", _PARSE.format(imports, more), *paths], f"parsed {len(paths)}$")


ROWS = {
    "small": Row(
        "`diff` of one small changed kernel",
        "`cuxray diff`",
        2,
        ("small",),
        lambda paths: _diff(r"\b1 structural", *paths["small"]),
        lambda paths: _cuxray(paths["small"]),
    ),
    "instances": Row(
        "`diff` of 100 changed instances of one template",
        "`nvcc -c` of one side",
        1,
        ("instances",),
        _diff_instances,
        lambda paths: _compiled("-c", paths["instances"][2]),
    ),
    "instances-cubin": Row(
        "The same",
        "`nvcc -cubin`, which leaves out the host code",
        1,
        ("instances",),
        _diff_instances,
        lambda paths: _compiled("-cubin", paths["instances"][2]),
    ),
    "cubin": Row(
        "`diff` of nvJPEG's largest sm_90 cubin, one kernel changed",
        "`cuxray diff`",
        10,
        ("cubins",),
        lambda paths: _diff(r"\b1 (semantic|structural), 131 identical", *paths["cubins"]),
        lambda paths: _cuxray(paths["cubins"]),
    ),
    "releases": Row(
        "`diff --effort none` of NPP's `libnppitc` 13.0 and 13.2 on sm_90, where 468 of 516 kernels changed",
        "`cuobjdump -sass -arch sm_90` of both",
        1,
        ("releases",),
        lambda paths: _diff(_NPP_VERDICTS, "--effort", "none", "--arch", "sm_90", *paths["releases"]),
        lambda paths: _cuobjdump("EXIT", ["-sass", "-arch", "sm_90"], paths["releases"]),
    ),
    "static": Row(
        "The same in one process",
        f"cuwarden at {FIRST_RELEASE}",
        4,
        ("releases", "first release"),
        lambda paths: _diff(_NPP_VERDICTS, "--effort", "none", *_ONE_PROCESS, *paths["releases"]),
        lambda paths: _first_release(paths, _NPP_VERDICTS, *_DIFF, *_ONE_PROCESS, *paths["releases"]),
    ),
    "library": Row(
        "`diff` of cuSPARSE against a copy with one kernel changed",
        "`cuobjdump -res-usage` of both",
        1,
        ("edited",),
        lambda paths: _diff(r"\b1 (semantic|structural), [\d,]+ identical", *paths["edited"]),
        lambda paths: _cuobjdump("REG:", ["-res-usage"], paths["edited"]),
    ),
    "inspect": Row(
        "`inspect --isa sass` of cuSPARSE",
        "`cubloaty`",
        2,
        ("cusparse",),
        lambda paths: _cuwarden(r"\d kernels in", "inspect", "--isa", "sass", *paths["cusparse"]),
        lambda paths: timed([PEERS / "cubloaty", *paths["cusparse"]], "sm_90"),
    ),
    "audit-nvjpeg": Row(
        "`audit` of nvJPEG, all architectures",
        "`cuobjdump -sass`",
        12,
        ("nvjpeg",),
        lambda paths: _cuwarden("site", "audit", *paths["nvjpeg"]),
        lambda paths: _cuobjdump("EXIT", ["-sass"], paths["nvjpeg"]),
    ),
    "ptx": Row(
        "Parsing cuRAND's sm_90 PTX to the full model",
        "`pyptx`",
        10,
        ("ptx",),
        lambda paths: _parsed(sys.executable, _OUR_PARSER, ", each", paths["ptx"]),
        lambda paths: _parsed(PEERS / "python", "from pyptx.parser import parse", "", paths["ptx"]),
    ),
    "small-first": _against_first_release("one small kernel", "small", _ONE_CHANGED, _DIFF, *_STATIC),
    "cubin-first": _against_first_release("nvJPEG's cubin", "cubins", _ONE_CHANGED, _DIFF, *_STATIC),
    "library-first": _against_first_release("cuSPARSE", "edited", _ONE_CHANGED, _DIFF, *_STATIC),
    "inspect-first": _against_first_release(
        "cuSPARSE's SASS", "cusparse", "kernels", ("inspect", "--isa", "sass")
    ),
    "audit-first": _against_first_release("nvJPEG", "nvjpeg", "site", ("audit",), "--no-advisories"),
    "audit-advised-first": _against_first_release("nvJPEG", "nvjpeg", "site", ("audit",)),
    "ptx-first": Row(
        "Parsing cuRAND's PTX",
        f"cuwarden at {FIRST_RELEASE}",
        1,
        ("ptx", "first release"),
        lambda paths: _parsed(sys.executable, _OUR_PARSER, ", each", paths["ptx"]),
        lambda paths: _parsed(
            sys.executable, f"sys.path[:0] = {paths['first release']}; {_OUR_PARSER}", ", each", paths["ptx"]
        ),
    ),
}
