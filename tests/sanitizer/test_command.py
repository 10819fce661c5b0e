"""Idioms that must and must not be accused, and the command around them."""

import gc
import re
import shlex
import shutil
import weakref
from xml.etree import ElementTree

import pytest

import cuwarden
from cuwarden.binaries.cubin import read_cubin
from cuwarden.emulator.program import Program
from cuwarden.errors import UsageError
from cuwarden.sanitizer.images import in_turn
from cuwarden.sanitizer.kernels import sanitize_kernel
from cuwarden.sanitizer.rules.bugs import IDS
from cuwarden.sanitizer.search import EFFORTS, Search
from cuwarden.sanitizer.steering import Steering
from cuwarden.sanitizer.subject import Subject
from tests import nvidia
from tests.report.test_schema import VALIDATOR
from tests.runtime.builds import launch

SOURCE = nvidia.CASES / "idioms.cu"


def idioms(arch="sm_80"):
    return nvidia.cubin(SOURCE, arch, "-lineinfo")


def only(name, **options):
    return cuwarden.sanitize(cuwarden.load(idioms(), kernel=name), **options)


@pytest.fixture(autouse=True)
def _in_checkout(monkeypatch):
    monkeypatch.chdir(nvidia.ROOT)


@pytest.mark.parametrize(
    "arch", ["sm_80", *(pytest.param(each, marks=pytest.mark.large) for each in ("sm_75", "sm_90", "sm_120"))]
)
def test_each_idiom_gets_what_its_name_says(arch):
    result, wrong = cuwarden.sanitize(idioms(arch)), {}
    for kernel in result.kernels:
        errors = [each for each in kernel.findings if each.severity == "error"]
        found = {each.rule for each in errors} or {"fine" if kernel.outcome == "clean" else "untested"}
        if found != {
            each for each in (*IDS, "fine", "untested") if kernel.name.startswith(each.replace("-", "_"))
        }:
            wrong[kernel.name] = found, kernel.reason, kernel.preconditions, [each.message for each in errors]
        for each in errors:
            replayed = cuwarden.sanitize(idioms(arch), launch=dict(kernel.shown_by[each.id]))
            assert each.rule in [finding.rule for finding in replayed.all_findings()], kernel.name
    assert not wrong
    assert len(result.kernels) == SOURCE.read_text().count("\nKERNEL ")


def test_a_fault_under_some_launches_is_a_precondition_until_the_host_promises_one():
    (kernel,) = only("fine_block_limit").kernels
    assert kernel.preconditions[0].startswith("needs blockDim.x <= 128: with ")
    promised = only("fine_block_limit", config={"assume": [{"kernel": "fine_*", "block": 256}]})
    assert [each.rule for each in promised.all_findings()] == ["out-of-bounds"]


def test_assumptions_bind_arguments_by_name_or_position():
    for key in ("cols", "2"):
        result = only(
            "fine_vector_rows", config={"assume": [{"args": {key: {"equals": 6}, "rows": {"min": 1}}}]}
        )
        assert "cols = 6" in next(result.all_findings()).message
        assert ["no effect on 'rows'" in each for each in result.notices] == [True]
    assert only(
        "fine_vector_rows", config={"assume": [{"args": {"cols": {"multiple_of": 4, "min": 4}}}]}
    ).passed


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"assume": [{"kernel": "k"}]}, "assumes nothing"),
        ({"assume": [{"block": [64, 64]}]}, "at most 1,024"),
        ({"assume": [{"args": {"n": 3}}]}, "expected a table"),
        ({"assume": [{"args": {"n": {"min": 5, "max": 7, "multiple_of": 4}}}]}, "no number meets"),
        ({"effort": "hard"}, "unknown effort"),
    ],
)
def test_a_bad_configuration_is_refused(table, message):
    with pytest.raises(UsageError, match=message):
        only("fine_empty", config=table)


def test_what_was_not_run_never_passes_for_tested(cli):
    nothing = cli("sanitize", idioms(), "-k", "untested_*")
    assert (nothing.code, nothing.out.splitlines()[0]) == (2, "COULD NOT CHECK: no kernel could be run")
    assert "TLD" in nothing.out
    assert "still running after" in nothing.out
    some = ("sanitize", idioms(), "-k", "untested_texture", "-k", "fine_scatter")
    assert "1 untested, 1 clean" in cli(*some).out.splitlines()[1]
    assert [cli(*some, *more).code for more in ([], ["--require-tested"], ["--effort", "none"])] == [0, 1, 2]


def test_the_report_names_the_element_and_a_command_that_replays_it(cli, tmp_path):
    ran = cli("sanitize", idioms(), "-k", "data_race_in_place", "--witnesses", tmp_path / "a b")
    assert ran.code == 1
    assert re.search(r"thread \d+ reads a\[\d+\] at idioms.cu:\d+ and thread \d+ writes it", ran.out)
    assert "a[GLOBAL] = a[GLOBAL] + a[GLOBAL + 1];" in ran.out
    again = cli(*shlex.split(re.search("replay: cuwarden (.*)", ran.out)[1]))
    assert (again.code, "data-race" in again.out) == (1, True)
    (tmp_path / "cuwarden.toml").write_text(ran.out[ran.out.index("[[waiver]]") :])
    assert (
        cli("sanitize", idioms(), "-k", "data_race_in_place", "--config", tmp_path / "cuwarden.toml").code
        == 0
    )


def test_every_format_and_any_number_of_processes_say_the_same(cli):
    command = ("sanitize", idioms(), "-k", "fine_s[cat]*", "-k", "fine_v*", "-k", "out_of_bounds_[lc]*")
    document = cli(*command, "--format", "json").json
    VALIDATOR.validate(document)
    assert document["summary"] == {"faulty": 2, "untested": 0, "clean": 4}
    assert "index-may-overflow" in {
        each["rule"] for kernel in document["kernels"] for each in kernel["findings"]
    }
    assert cli(*command, "--format", "json", "--no-cache", "--jobs", "2").json == document
    assert all(
        "out-of-bounds" in cli(*command, "--format", each).out for each in ("sarif", "markdown", "html")
    )
    assert ElementTree.fromstring(cli(*command, "--format", "junit").out.encode()).get("failures") == "3"


def test_a_given_launch_has_buffers_that_end():
    given = launch("fine_block_limit", "out", "in", block=64, **{"out": [0.0] * 16, "in": [0.0] * 32})
    (finding,) = cuwarden.sanitize(idioms(), launch=given).all_findings()
    assert finding.message.startswith("thread 32 writes out[16], and the buffer has 16 elements")


def test_ptx_without_ptxas_says_what_to_install(cli, monkeypatch, tmp_path):
    ptx = shutil.copy(nvidia.nvcc(SOURCE, "-ptx", "-arch=sm_80"), tmp_path / "idioms.ptx")
    monkeypatch.setenv("CUWARDEN_PTXAS", str(tmp_path / "missing"))
    ran = cli("sanitize", ptx, "-k", "fine_empty")
    assert (ran.code, "ptxas" in ran.out + ran.err) == (2, True)


def test_rows_that_must_be_aligned_are_a_precondition():
    (kernel,) = only("fine_vector_rows").kernels
    assert kernel.outcome == "clean"
    assert any("cols" in each and "misaligned" in each for each in kernel.preconditions)


def test_the_code_for_a_diverged_warp_is_run_too():
    source = """
    extern "C" __global__ void sum(float *out, const float *in, const int *counts) {
      float total = 0;
      for (int i = 0; i < counts[threadIdx.x / 32]; i++)
        for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total + in[32 * i + threadIdx.x], step);
      out[threadIdx.x] = total;
    }
    """
    cubin = nvidia.cubin(source, "sm_90")
    assert "BRA.DIV" in nvidia.run("nvdisasm", cubin).stdout
    (kernel,) = cuwarden.sanitize(cubin).kernels
    assert (kernel.outcome, kernel.coverage > 0.9) == ("clean", True)


def test_the_search_ends_although_steering_repeats_itself(monkeypatch):
    monkeypatch.setattr(Steering, "further", lambda _, base, *__: base.guess)
    program = Program(read_cubin(idioms().read_bytes(), "idioms"))  # so that no cache sees the outcome
    assert sanitize_kernel(Subject(program, "out_of_bounds_behind_three_tests")).health == "untested"


def test_one_result_for_all_blocks_is_a_precondition_unless_the_host_launches_several():
    assert "needs a grid of one block" in only("fine_last_pass").kernels[0].preconditions[0]
    assert not only("fine_last_pass", config={"assume": [{"grid": 4}]}).passed


def test_a_kernel_that_a_macro_defines_has_its_names(tmp_path, monkeypatch):
    (tmp_path / "made.cu").write_text(
        '#define REVERSE(T, NAME) extern "C" __global__ void NAME(T *rows, \\\n'
        "  int width) { rows[threadIdx.x] = rows[threadIdx.x ^ 32] * width + 1; }\n"
        "REVERSE(float, reverse_f32)\n"
    )
    monkeypatch.chdir(tmp_path)
    (kernel,) = cuwarden.sanitize("made.cu").kernels
    assert "rows[" in kernel.findings[0].message


def test_a_guessed_table_of_virtual_functions_accuses_nobody():
    source = """struct Shape { __device__ virtual float area() = 0; };
    struct Square : Shape { float side; __device__ float area() { return side * side; } };
    struct Disc : Shape { float radius; __device__ float area() { return 3.14f * radius * radius; } };
    __global__ void make(void* a, void* b) { new (a) Square; new (b) Disc; }
    __global__ void measure(float* out, Shape** shapes) { out[threadIdx.x] = shapes[0]->area(); }"""
    result = cuwarden.sanitize(cuwarden.load(nvidia.cubin("#include <new>\n" + source), kernel="measure*"))
    assert [each.outcome for each in result.kernels] == ["untested"]


def test_pointers_may_be_passed_as_integers():
    source = "__global__ void copy(long to, long from) { ((float *)to)[threadIdx.x] = ((float *)from)[threadIdx.x]; }"
    assert cuwarden.sanitize(nvidia.cubin(source)).kernels[0].outcome == "clean"


_LONG_ROWS = """
__global__ void __launch_bounds__(128) long_rows(float *out, const int *starts, const float *values) {
  __shared__ float partial[128];
  int first = starts[blockIdx.x], end = starts[blockIdx.x + 1], t = threadIdx.x;
  if (end - first < 48) {
    partial[t] = values[first + t];
    __syncthreads();
    if (t == 0) out[blockIdx.x] = partial[end % 128];
    return;
  }
  float sum = 0;
  for (int i = first + t; i < end; i += 128) sum += values[i];
  partial[(t + first) % 128] = sum;
  BARRIER;
  if (t == 0) out[blockIdx.x] = partial[(first + 40) % 128];
  __syncthreads();
}
"""


@pytest.mark.parametrize(("barrier", "outcome"), [("__syncthreads()", "clean"), ("", "faulty")])
def test_short_rows_do_not_excuse_a_barrier_that_long_rows_lack(barrier, outcome):
    cubin = nvidia.cubin(_LONG_ROWS.replace("BARRIER", barrier))
    assert cuwarden.sanitize(cubin).kernels[0].outcome == outcome


def test_a_slot_for_each_column_needs_one_row_unless_the_host_launches_several():
    source = """__global__ void __launch_bounds__(256) slots(float *out, const float *x, int n) {
      __shared__ volatile float kept[256];
      int at = (blockIdx.y * blockDim.y + threadIdx.y) * 1024 + blockIdx.x * blockDim.x + threadIdx.x;
      kept[threadIdx.x] = x[at];
      out[at] = kept[threadIdx.x];
    }"""
    kernel = cuwarden.sanitize(nvidia.cubin(source)).kernels[0]
    assert kernel.outcome == "clean"
    assert "needs blockDim.y = 1" in kernel.preconditions[0]
    assert not cuwarden.sanitize(nvidia.cubin(source), config={"assume": [{"block": [32, 4]}]}).passed


def test_a_race_is_found_in_a_trace_that_is_judged_in_parts(monkeypatch):
    monkeypatch.setattr("cuwarden.sanitizer.races._MOST_ENTRIES", 8)
    source = """__global__ void __launch_bounds__(128) in_parts(float *x) {
      __shared__ float s[128];
      s[threadIdx.x] = x[threadIdx.x];
      if (BARRIER) __syncthreads();
      x[threadIdx.x] = s[threadIdx.x ? threadIdx.x : 77];
    }"""
    built = (cuwarden.load(nvidia.cubin(source.replace("BARRIER", each)), jobs=1) for each in "10")
    results = (cuwarden.sanitize(each, config={"assume": [{"block": 128}]}) for each in built)
    assert [each.kernels[0].outcome for each in results] == ["clean", "faulty"]


def test_one_row_that_fills_slots_for_the_others_needs_its_barrier():
    source = """__global__ void __launch_bounds__(256) biased(float *out, const float *bias) {
      __shared__ volatile float kept[256];
      if (threadIdx.y == 0) kept[threadIdx.x] = bias[threadIdx.x];
      out[threadIdx.y * 1024 + threadIdx.x] = kept[threadIdx.x];
    }"""
    assert cuwarden.sanitize(nvidia.cubin(source)).kernels[0].outcome == "faulty"


def test_the_search_of_one_kernel_is_freed_before_the_last_of_its_task():
    cubin = read_cubin(idioms().read_bytes(), "idioms")
    subjects, searches = [Subject(Program(cubin), "fine_scatter") for _ in range(10)], []
    for subject in in_turn(subjects, None):
        search = Search(subject, EFFORTS["low"])
        search.explore()
        searches.append(weakref.ref(search))
        del search
    assert not any(each() for each in searches[:-1])


def test_a_launch_that_stopped_at_a_fault_is_freed_without_a_collection():
    subject = Subject(Program(read_cubin(idioms().read_bytes(), "idioms")), "out_of_bounds_local")
    search, emulators = Search(subject, EFFORTS["default"]), []
    search.examiner.prepare = lambda emulator: emulators.append(weakref.ref(emulator))
    gc.disable()
    try:
        search.explore()
        assert any(each.trial.stop for each in search.attempts)
        assert not any(each() for each in emulators)
    finally:
        gc.enable()


@pytest.mark.filterwarnings("error")
def test_a_half_argument_is_tried_only_with_values_that_fit():
    source = """#include <cuda_fp16.h>
    __global__ void limited(__half* x, __half limit) {
      if (__hgt(limit, __float2half(60000.f)))
        for (int k = 0; k < 20; ++k) x[threadIdx.x + 256 * k] = __float2half(k);
      else x[threadIdx.x] = __hmul(x[threadIdx.x], limit);
    }"""
    (kernel,) = cuwarden.sanitize(nvidia.cubin(source, "sm_80")).kernels
    assert (kernel.outcome, kernel.coverage > 0.95) == ("clean", True)
