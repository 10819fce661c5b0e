"""Indices that can leave a table or a frame, and the other advisories. Each kernel's name says what is right."""

import pytest

import cuwarden
from cuwarden.guard.traps import function_of_trap
from tests import nvidia
from tests.guard.builds import build
from tests.guard.test_audit import LINKED_BUILDS, one, short, sites

CASES = nvidia.CASES / "audit"


@pytest.mark.parametrize(("arch", "mode"), [each for each in LINKED_BUILDS if each.values[1] != "debug"])
def test_an_index_is_bounded_only_if_it_stays_inside(arch, mode):
    path = build((CASES / "bounds.cu").read_text(), arch, mode)
    result, names = cuwarden.audit(path), [each.name for each in cuwarden.load(path).kernels]
    flagged = {site.kernel for site in sites(result, "call") if "unbounded-index" in site.hazards}
    assert flagged == {name for name in names if name.startswith("bad_")}
    assert all(site.is_exposed for site in result.sites if site.hazards)
    assert one(result, "call", "good_mask").exposure == "constant"
    stores = {each.function for each in result.advisories if each.kind == "unbounded-stack-store"}
    assert stores == {name for name in names if name.startswith("overrun_")}


def test_weak_bounds_show():
    result = cuwarden.audit(nvidia.cubin(CASES / "weak_bounds.cu"))
    assert {site.kernel for site in result.sites if site.hazards} == {
        "negative",
        "logs_only",
        "unchecked",
        "byte_index",
    }


def test_the_exposed_profile_stops_a_jump_through_the_data_after_a_constant_table(cli, tmp_path):
    plain, out = nvidia.cubin(CASES / "constant_table.cu"), tmp_path / "k.cubin"
    assert cli("audit", plain, "--profile=exposed", "--require-protected").code == 1
    assert cli("harden", plain, "-o", out, "--profile=exposed").code == 0
    launch = ("--launch", CASES / "constant_table.toml", "--device=cpu", "--format=json")
    assert [cli("run", each, *launch).json["status"] for each in (plain, out)] == ["fault", "trapped"]


def test_a_trap_belongs_to_the_function_whose_check_failed():
    result = cuwarden.harden(build("fp_dev"))
    checked = [site for site in result.sites if site.checked]
    assert len({site.function for site in checked}) == 4
    for site in checked:
        assert function_of_trap(result.data, "k", "k_dev", site.moved_to + 16) == site.function


def test_the_return_of_a_function_that_nothing_can_call_is_neither_exposed_nor_protected(cli, tmp_path):
    source = """
    __device__ __noinline__ float unused(float x, float y) { return x > 9 ? unused(y, x / 2) * unused(x / 3, y) : y; }
    __device__ __noinline__ int used(int x) { return x > 9 ? used(x / 2) * used(x / 3) : x; }
    __device__ __noinline__ float leaf(float x, float y) { return x * y; }
    __device__ int (*first)(int) = used;
    __device__ float (*second[])(float, float) = {unused, leaf};
    extern "C" __global__ void k(int *o) { o[0] = first(o[1]) + (second[o[2]] == nullptr); }
    """
    plain, out = build(source, mode="linked"), tmp_path / "k.cubin"
    assert "in functions that nothing calls" in cli("harden", plain, "-o", out).out
    before, after = cuwarden.audit(plain), cuwarden.audit(out, require_protected=True)
    assert {short(site.function): site.exposure for site in sites(before, "return")} == {
        "used": "stack",
        "unused": "register",
        "leaf": "register",
    }
    # A corrupted return can lead into a function that makes calls, so that one needs its check all the same.
    assert {short(site.function) for site in before.unprotected} == {"k", "used", "unused"}
    assert {short(site.function): (site.outcome, site.checked) for site in sites(after, "return")} == {
        "used": ("protected", True),
        "unused": ("unreachable", True),
        "leaf": ("unreachable", False),
    }
    assert (after.passed, after.coverage) == (True, 1)
    assert cli("audit", out, "--format=json").json["summary"]["unreachable"] == 2


CHATTY = """
#include <cassert>
#include <cstdio>
extern "C" __global__ void talks(int *p) { printf("%p", p); }
extern "C" __global__ void checks(int *p) { assert(p[0]); }
extern "C" __global__ void quiet(int *p) { p[0] = 1; }
"""


@pytest.mark.parametrize("mode", ["whole", "linked", "debug"])
def test_leftovers_inform_and_do_not_fail(mode, cli):
    ran = cli("audit", build(CHATTY, mode=mode), "--format=json")
    found = {each["kind"]: each for each in ran.json["advisories"]}
    assert (ran.code, found["printf"]["kernels"], found["assert"]["kernels"]) == (0, ["talks"], ["checks"])
    assert any(each.endswith("kernel.cu") for each in found["source-path"]["paths"])
    assert ("debug-build" in found) == (mode == "debug")
    assert "1 kernel with printf\n    talks" in cli("audit", build(CHATTY, mode=mode)).out


def test_advisories_can_be_left_out_and_the_report_says_so(cli):
    whole, brief = (
        cli("audit", build(CHATTY), "--format=json", *each).json for each in ((), ["--no-advisories"])
    )
    assert (bool(whole["advisories"]), brief["advisories"]) == (True, [])
    assert brief["summary"] == whole["summary"]
    assert "advisories were not looked for" in cli("audit", build(CHATTY), "--no-advisories").out


def test_a_release_build_has_no_advisory_and_line_tables_are_no_debug_build():
    assert not cuwarden.audit(build("rec")).advisories
    (paths,) = cuwarden.audit(nvidia.cubin(nvidia.CASES / "cfi" / "rec.cu", "sm_80", "-lineinfo")).advisories
    assert paths.paths == (str(nvidia.CASES / "cfi" / "rec.cu"),)


def test_the_summary_has_set_sizes(cli):
    assert cli("audit", build("fp_dev"), "--format=json").json["set_sizes"]["call"] == {
        "sites": 1,
        "median": 3,
        "largest": 3,
    }
    assert "call 3 (at most 3)" in cli("audit", build("fp_dev")).out


def test_kernels_with_the_same_code_each_get_their_advisory():
    body = "(int* x, int i) {{ volatile int a[8] = {{}}; a[i{}] = x[0]; x[1] = a[x[2] & 7]; }}"
    masks = {"first": "", "masked": " & 7", "second": ""}
    source = "\n".join(
        f'extern "C" __global__ void {name}{body.format(mask)}' for name, mask in masks.items()
    )
    stores = [each for each in cuwarden.audit(nvidia.cubin(source)).advisories if "stack-store" in each.kind]
    assert sorted(each.function for each in stores) == ["first", "second"]
