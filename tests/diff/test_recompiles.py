"""The same source under another compiler is no behaviour error."""

import hashlib
import re

import pytest

import cuwarden
from tests import nvidia
from tests.diff import edits
from tests.diff.test_code_rules import BEHAVIOUR_ERRORS

EDIT_WARNINGS = {
    "constant-changed",
    "comparison-changed",
    "operation-changed",
    "operation-removed",
    "operand-changed",
}


def assembled(name, modules, ptxas, arch, *flags):
    def fill(folder):
        for number, text in enumerate(modules):
            # An older ptxas refuses a newer `.version`, though it knows all that these modules use.
            text = re.sub(r"\.target \w+", f".target {arch}", re.sub(r"\.version \S+", ".version 8.4", text))
            (folder / "in.txt").write_text(text)
            nvidia.run(ptxas, f"-arch={arch}", *flags, folder / "in.txt", "-o", folder / f"{number}.cubin")
            (folder / "in.txt").unlink()

    version = "new" if ptxas == "ptxas" else ptxas.parents[3].name
    return nvidia.made_once(f"recompiled/{name}-{hash_of(modules)}-{version}-{arch}{''.join(flags)}", fill)


def hash_of(modules):
    return hashlib.sha256("".join(modules).encode()).hexdigest()[:12]


def raised(result, rules):
    changed = [kernel for kernel in result.kernels if kernel.base and kernel.head and not kernel.verdict.same]
    assert changed, "nothing differs, so nothing is tested"
    assert not [kernel.reason for kernel in changed if kernel.verdict == "unknown"]
    return [
        (kernel.name, each.rule, each.message)
        for kernel in changed
        for each in kernel.findings
        if each.rule in rules
    ]


def both_ways(one, other, rules):
    return raised(cuwarden.compare(one, other), rules) + raised(cuwarden.compare(other, one), rules)


def test_our_kernels_under_ptxas_12_and_13():
    modules = [nvidia.nvcc(edits.sources(0)[0], "-ptx", "-arch=sm_80", "-lineinfo", "-w").read_text()]
    old, new = (assembled("edits", modules, ptxas, "sm_90") for ptxas in (nvidia.old_ptxas("12.4"), "ptxas"))
    assert not both_ways(old, new, BEHAVIOUR_ERRORS)


@pytest.mark.large
@pytest.mark.parametrize(("library", "version"), [("nvjpeg-cu12", "12.4"), ("curand-previous", "12.9")])
def test_a_library_under_ptxas_12_and_13(library, version):
    modules = [text for path in nvidia.extracted(library, "ptx") if ".entry" in (text := path.read_text())]
    old, new = (assembled(library, modules, ptxas, "sm_90") for ptxas in (nvidia.old_ptxas(version), "ptxas"))
    assert not both_ways(old, new, BEHAVIOUR_ERRORS | EDIT_WARNINGS)


@pytest.mark.large
def test_a_library_at_two_levels_of_optimisation():
    modules = [path.read_text() for path in nvidia.extracted("nvjpeg-cu12", "ptx")]
    full, light = (
        assembled("nvjpeg-cu12", modules, "ptxas", "sm_90", *flags)
        for flags in ((), ("-O1", "-maxrregcount=24"))
    )
    assert not both_ways(full, light, BEHAVIOUR_ERRORS)


@pytest.mark.parametrize(
    ("old", "new", "arch"),
    [
        ("nvjpeg-previous", "nvjpeg", "sm_75"),
        pytest.param("nvjpeg-cu12", "nvjpeg", "sm_80", marks=pytest.mark.large),
        pytest.param("curand-previous", "curand", "sm_90", marks=pytest.mark.large),
    ],
)
def test_two_published_versions(old, new, arch):
    kernel = "*culj92*" if old == "nvjpeg-previous" else None  # the few that changed
    sides = (cuwarden.load(nvidia.library(name), arch=arch, isa="sass", kernel=kernel) for name in (old, new))
    assert not raised(cuwarden.compare(*sides), BEHAVIOUR_ERRORS)
