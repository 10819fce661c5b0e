"""What `compare` skips of code that both builds have must not change its answer."""

from dataclasses import replace

import pytest

import cuwarden
from cuwarden.diff import pairing
from cuwarden.diff.proof import unread_data
from cuwarden.gate import builds
from cuwarden.program.resources import Resources
from tests import nvidia, samples
from tests.program.test_identity import versions

K = 'extern "C" __global__ void'
# Only `plain` reads nothing that changes. Each of the others reaches changed data in its own way.
DATA = f"""
#include <cstdio>
__device__ int g[2] = {{1, «2|3»}};
{K} plain(int* p) {{ *p += 1; }}
{K} global(int* p) {{ *p = g[*p]; }}
{K} bounded(int* p«|, int unused») {{ *p += 2; }}
{K} text(int* p) {{ printf("«%d|%x»", *p); }}
"""
CONSTANT = f"""
__constant__ int c[2] = {{1, «2|3»}};
__device__ __noinline__ int load(const int* p) {{ return *p; }}
{K} direct(int* p) {{ *p = c[1]; }}
{K} indexed(int* p) {{ *p = c[*p]; }}
{K} generic(int* p) {{ *p = load(*p ? c + 1 : p + 1); }}
"""
LITERAL = f"{K} literal(double* p) {{ *p = *p * 1.234567890123«4|9» + 0.7654321098765; }}"


def without_shortcut(monkeypatch, *inputs):
    with monkeypatch.context() as patch:
        patch.setattr(unread_data, "reads_no_changed_data", lambda *_: False)
        return cuwarden.compare(*inputs)


@pytest.fixture
def settled(monkeypatch):
    """The kernels that did not go to the prover."""
    found, original = [], unread_data.reads_no_changed_data

    def recorded(base, *rest):
        answer = original(base, *rest)
        found.extend([base.name] * answer)
        return answer

    monkeypatch.setattr(unread_data, "reads_no_changed_data", recorded)
    return found


@pytest.mark.parametrize("arch", ["sm_80", "sm_120"])
@pytest.mark.parametrize("source", [DATA, CONSTANT, LITERAL], ids=["data", "constant", "literal"])
def test_only_a_kernel_that_reads_no_changed_data_skips_the_prover(source, arch, settled, monkeypatch):
    pair = [nvidia.cubin(each, arch) for each in versions_of(source)]
    result = cuwarden.compare(*pair)
    identical = [each.name for each in result.kernels if each.verdict == "identical"]
    assert settled == identical == ["plain"] * (source is DATA)
    assert result == without_shortcut(monkeypatch, *pair)


def versions_of(source):
    pair = [source, source]
    while "«" in pair[0]:
        pair = [versions(each)[side] for side, each in enumerate(pair)]
    return pair


@pytest.mark.large
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90", "sm_120"])
def test_the_prover_agrees_on_two_releases(arch, settled, monkeypatch):
    pair = [
        cuwarden.load(nvidia.library(name), arch=arch, isa="sass") for name in ("nvjpeg-previous", "nvjpeg")
    ]
    assert cuwarden.compare(*pair) == without_shortcut(monkeypatch, *pair)
    assert len(settled) > 100


def brief_and_full(monkeypatch, base, head, **options):
    monkeypatch.setattr(builds, "LARGE", 0)
    return [cuwarden.compare(base, head, all_figures=each, **options) for each in (False, True)]


def without_figures(result):
    return replace(result, kernels=tuple(replace(each, base=None, head=None) for each in result.kernels))


def test_shared_images_give_only_names(monkeypatch):
    shared, old, new = samples.fatbin(), samples.ptx(), samples.ptx("trap;")
    brief, full = brief_and_full(monkeypatch, [shared, old], [shared, new])
    assert [each.head == Resources() for each in brief.kernels] == [False, True, True, True]
    assert without_figures(brief) == without_figures(full)
    assert cuwarden.render(brief, everything=True) == cuwarden.render(full, everything=True)


def test_a_budget_still_sees_a_shared_image(monkeypatch):
    config = {"budget": [{"kernel": "*", "max_registers": 1}]}
    brief, full = brief_and_full(monkeypatch, samples.fatbin(), samples.fatbin(), config=config)
    assert brief == full
    assert brief.exit_code == 1


@pytest.mark.parametrize("output", ["-cubin", "-ptx"])
def test_a_shared_image_still_depends_on_what_it_imports(output, monkeypatch):
    caller, old, new = (
        nvidia.nvcc(source, output, "-arch=sm_90", "-rdc=true")
        for source in (
            f"extern __device__ int f(int); {K} k(int* p) {{ *p = f(*p); }}",
            *versions("__device__ int f(int n) { return n + «1|2»; }"),
        )
    )
    brief, full = brief_and_full(monkeypatch, [caller, old], [caller, new])
    assert brief == full
    assert [each.verdict for each in brief.kernels] == ["unknown"]


def test_a_shared_image_that_is_cut_short_is_no_pass(monkeypatch):
    cut = samples.ptx().rstrip().removesuffix(b"}")
    brief, full = brief_and_full(monkeypatch, [samples.fatbin(), cut], [samples.fatbin(), cut])
    assert brief.exit_code == full.exit_code == 2


def test_a_kernel_past_the_size_limit_is_not_analysed(monkeypatch):
    monkeypatch.setattr(pairing, "MOST_INSTRUCTIONS", 10)
    base, head = (nvidia.cubin(each) for each in (samples.SCALE, samples.OTHER_SCALE))
    assert cuwarden.compare(base, base).passed
    changed = cuwarden.compare(base, head)
    forbidding = cuwarden.check(base, config={"budget": [{"kernel": "*", "forbid": ["DFMA"]}]})
    assert (changed.kernels[0].verdict, changed.passed, forbidding.passed) == ("unknown", False, False)
    assert all("at most 10 are analysed" in cuwarden.render(each, "text") for each in (changed, forbidding))


def test_instances_with_the_same_code_are_each_judged_by_name():
    source = """template <class T, int N> __global__ void k(T* p, int n) {
      int sum = 0;
    #pragma unroll «1|2»
      for (int i = 0; i < n; ++i) sum += p[i];
      if (N) «__syncthreads()|»;
      *p = sum;
    }
    """ + "".join(
        f"template __global__ void k<{t}, {n}>({t}*, int);" for t in ("int", "unsigned") for n in (0, 9)
    )
    pair = [nvidia.cubin(each) for each in versions_of(source)]

    def judged(**chosen):
        kernels = cuwarden.compare(
            *(cuwarden.load(each, jobs=1, **chosen) for each in pair), effort="none"
        ).kernels
        return {
            each.name: (each.verdict, each.reason, {one.rule for one in each.findings}) for each in kernels
        }

    together = judged()
    assert together == {name: judged(kernel=name)[name] for name in together}
    edited = [name for name, (*_, found) in together.items() if "barrier-removed" in found]
    assert sorted(edited) == sorted(name for name in together if "Li9E" in name)
