"""What `diff` says of results. The witnesses are checked by running them, which needs none of the comparison."""

import subprocess
import sys
from pathlib import Path

import pytest

import cuwarden
from cuwarden.errors import UsageError
from tests import nvidia

EDITS = (Path(__file__).parent / "edits.txt").read_text().splitlines()


def source(sign):
    return "".join(f"{line[1:]}\n" for line in EDITS[1:] if line[:1] in (" ", sign, ""))


def built(sign, form="-cubin"):
    return nvidia.nvcc(source(sign), form, "-arch=sm_80", "-lineinfo", "-w")


def compared(kernel=None, form="-cubin", **arguments):
    sides = (cuwarden.load(built(sign, form), kernel=kernel, jobs=1) for sign in "-+")
    return cuwarden.compare(*sides, **{"effort": "default", **arguments})


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    result = compared(witnesses=tmp_path_factory.mktemp("witnesses"))
    return {each.demangled.removeprefix("void ").partition("(")[0]: each for each in result.kernels}


def raised(kernel, severity):
    return {each.rule for each in kernel.findings if each.severity == severity}


def finding(kernel, rule):
    return next(each for each in kernel.findings if each.rule == rule)


@pytest.mark.parametrize(
    ("name", "outcome"),
    {
        **dict.fromkeys(("unrolled", "now_strides", "two_each", "reordered", "gained_stride"), "same"),
        **dict.fromkeys(("needless_barrier", "needless_guard", "own_element", "warp_to_block"), "same"),
        "summed_backwards": "rounding",
        **dict.fromkeys(("other_epsilon", "ties", "optional", "host_constants", "large_size"), "different"),
        **dict.fromkeys(("lost_loop", "lost_stride", "lost_barrier", "lost_load_guard"), "different"),
        **dict.fromkeys(
            (
                "wider",
                "wraps",
                "other_variable",
                "untyped_count",
                "colour_key",
                "lost_carry",
                "lost_step",
                "first_trip_only",
            ),
            "different",
        ),
        **dict.fromkeys(("large_operand", "large_offset", "lost_high_word", "takes_a_ticket"), "different"),
        **dict.fromkeys(("assertion_moved", "unsigned_offset", "told_its_block"), "same"),
        **dict.fromkeys(("shifted_left", "shape_in_memory", "marks_maxima"), "different"),
        **dict.fromkeys(("in_large_blocks", "byte_weight", "sentinel"), "different"),
        **dict.fromkeys(("signed_scale", "one_block_apart"), "different"),
        **dict.fromkeys(("unreached", "gained_and_broke", "only_for_a_negative_mode"), "untested"),
    }.items(),
)
def test_outcomes(kernels, name, outcome):
    assert kernels[name].results.outcome == outcome, kernels[name].results.reason


@pytest.mark.parametrize(
    "name", ["other_epsilon", "ties", "optional", "host_constants", "lost_loop", "lost_stride"]
)
def test_witnesses_show_the_element_and_both_values(kernels, name):
    shown = finding(kernels[name], "results-changed")
    old, new = (
        cuwarden.run(built(sign), launch, device="cpu")
        for sign, launch in (("-", shown.base_witness), ("+", shown.witness))
    )
    assert old.stop is None
    assert new.stop is None
    buffer, index = shown.message.partition("]")[0].split("[")
    before, after = (each.buffers[buffer][int(index)] for each in (old, new))
    assert before != after
    assert f"was {before!s}" in shown.message
    assert f"is now {after!s}" in shown.message or "no longer written" in shown.message


def test_a_difference_that_needs_a_negative_size_is_told_and_not_raised(kernels):
    results = kernels["unsigned_index"].results
    assert (results.outcome, results.reason.endswith(" is negative")) == ("same", True)
    note = finding(kernels["unsigned_index"], "comparison-changed")
    assert (note.severity, note.message.endswith(" is negative")) == ("note", True)
    assert "negative" not in kernels["needless_guard"].results.reason


def test_an_edit_to_a_comparison_alone_is_tried_with_negative_sizes(kernels):
    assert "= -1" in finding(kernels["unsigned_test"], "results-changed").message
    assumed = {"kernel": "unsigned_test*", "args": {"1": {"min": 0}}}
    assert compared("unsigned_test*", config={"assume": [assumed]}).outcomes == {"same": 1}


def test_a_launch_that_cannot_accuse_does_not_acquit_beside_one_that_differs(kernels):
    assert "only with a negative argument" in kernels["only_for_a_negative_mode"].results.reason


def test_the_line_that_first_computes_a_new_value_is_blamed(kernels):
    line = finding(kernels["other_epsilon"], "results-changed").lines[0].line
    assert "// blamed" in source("+").splitlines()[line - 1]


def test_only_a_head_that_needs_another_grid_is_warned_of(kernels):
    assert (
        "with grid 2 what the base gives with grid 4"
        in finding(kernels["two_each"], "launch-changed").message
    )
    assert "launch-changed" not in raised(kernels["now_strides"], "warning")


def test_added_and_removed_arguments_get_the_values_with_which_the_builds_agree(kernels):
    reason = kernels["gained_stride"].results.reason.replace("param2", "cols")
    assert "= cols" in reason
    assert "= 0.3" in reason
    assert "the builds agree there if" in finding(kernels["lost_stride"], "results-changed").message


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("needless_barrier", "barrier-removed"),
        ("needless_guard", "guard-removed"),
        ("own_element", "atomic-lost"),
        ("gathers_to_own_element", "atomic-lost"),
    ],
)
def test_a_suspicion_that_runs_refute_is_a_note(kernels, name, rule):
    assert rule in raised(kernels[name], "note")
    assert not raised(kernels[name], "error")
    assert rule in raised(compared(f"{name}*", effort="none").kernels[0], "error")


@pytest.mark.parametrize(
    ("name", "rule"),
    [
        ("lost_barrier", "barrier-removed"),
        ("lost_load_guard", "guard-removed"),
        ("shared_element", "atomic-lost"),
        ("scatters", "atomic-lost"),
    ],
)
def test_other_suspicions_stand(kernels, name, rule):
    assert rule in raised(kernels[name], "error")


def test_only_new_races_are_raised(kernels):
    race = finding(kernels["lost_barrier"], "data-race")
    assert not cuwarden.sanitize(built("+"), launch=race.witness).passed
    assert cuwarden.sanitize(built("-"), launch=race.base_witness).passed
    assert "data-race" in raised(kernels["added_with_race"], "error")
    assert kernels["added_with_race"].results is None
    assert not raised(kernels["raced_before"], "error")
    assert "data-race" not in raised(kernels["overlapped_before"], "error")


@pytest.mark.parametrize("name", ["wider", "lost_load_guard"])
def test_a_narrowed_precondition_has_a_launch_that_only_the_base_runs(kernels, name):
    shown = finding(kernels[name], "precondition-narrowed")
    assert cuwarden.run(built("-"), shown.base_witness, device="cpu").stop is None
    assert cuwarden.run(built("+"), shown.witness, device="cpu").stop is not None


def test_a_new_assertion_hides_no_changed_result(kernels):
    on_runs = {"precondition-narrowed", "results-changed"}
    assert raised(kernels["asserts"], "warning") & on_runs == {"precondition-narrowed"}
    assert raised(kernels["asserts_and_breaks"], "warning") >= on_runs


def test_a_new_assertion_in_a_kernel_that_races_under_most_guesses_names_no_other_edit(kernels):
    rules = {each.rule: each.severity for each in kernels["scatter_asserts"].findings if not each.amount}
    assert {rule for rule in rules if rules[rule] != "note"} == {
        "precondition-narrowed",
        "runtime-call-added",
    }
    assert "operation-changed" not in rules


def test_an_added_argument_that_restates_the_block_is_held_to_it(kernels):
    assert kernels["told_its_block"].results.reason.endswith("= blockDim.x")
    assert {each.rule for each in kernels["told_its_block"].findings} == {"signature-changed"}


def test_of_two_strides_the_one_that_was_removed_is_found(kernels):
    assert "the builds agree there if" in finding(kernels["lost_one_of_two"], "results-changed").message


def test_a_barrier_that_a_launch_of_the_base_now_splits_is_an_error(kernels):
    assert "divergent-barrier" in raised(kernels["split_in_large_blocks"], "error")


def test_a_kernel_that_reads_another_buffer_has_lost_no_sum(kernels):
    assert not raised(kernels["out_of_place"], "error")


@pytest.mark.parametrize("name", ["gained_a_gain", "gained_a_bias", "gained_a_neighbour"])
def test_a_new_buffer_that_takes_no_place_in_the_sum_excuses_no_loss(kernels, name):
    assert "accumulation-lost" in raised(kernels[name], "error")


@pytest.mark.parametrize("name", ["tables_merged", "stored_once", "masked_otherwise", "own_update"])
def test_a_deliberate_change_of_results_is_no_error(kernels, name):
    assert not kernels[name].results.outcome.holds
    assert not raised(kernels[name], "error")


def test_an_atomic_sum_that_is_now_overwritten_is_an_error(kernels):
    assert "atomic-lost" in raised(kernels["own_update_lost"], "error")


def test_a_new_instance_is_blocked_only_for_faults_that_the_old_ones_lack(kernels):
    race = finding(kernels["inherits<128>"], "data-race")
    assert (race.severity, "inherits<64> has it too" in race.message) == ("warning", True)
    assert "data-race" in raised(kernels["sound_until_now<2>"], "error")


@pytest.mark.parametrize(
    ("extra", "factor", "severity"),
    [
        ("int unused", "3", "error"),
        ("const float* gain", "(2 + gain[0])", "error"),
        ("const float* gain", "(3 + gain[0] * gain[0])", "warning"),
    ],
)
def test_a_loss_is_no_error_where_another_kernel_may_have_taken_the_place(extra, factor, severity):
    body = "{ int i = blockIdx.x * blockDim.x + threadIdx.x; %s y[i] = x[i] * %s + n; }"
    base = "__global__ void scale_rows(float* y, const float* x, int n) " + body % ("if (i < n)", "2")
    head = f"__global__ void scale_rows_fast(float* y, const float* x, int n, {extra}) " + body % ("", factor)
    sides = (nvidia.cubin(each, "sm_80") for each in (base, head))
    (kernel,) = cuwarden.compare(*sides, effort="default").kernels
    assert (kernel.paired_by, finding(kernel, "guard-removed").severity) == ("likeness", severity)


def test_a_far_block_confirms_a_narrowed_index(kernels):
    message = finding(kernels["wraps"], "index-narrowed").message
    assert "block 60000 accesses" in message
    assert f"[{60_000 * 81_920 % 2**32:,}] where the base accesses" in message
    assert f"[{60_000 * 81_920:,}]" in message


def test_the_effort_goes_to_some_instances_unless_the_gate_needs_all(kernels):
    outcomes = sorted(each.results.outcome for name, each in kernels.items() if name.startswith("instance"))
    assert outcomes == ["different"] * 4 + ["untested"] * 2
    assert compared("instance*", fail_on="results").outcomes == {"different": 6}


def test_another_edit_to_one_instance_of_many_is_run():
    source = """template <int N> __global__ void many(int* x, int n) {
      int v = x[threadIdx.x + N];
      if (N == 4 ? %s : %s) x[threadIdx.x + 1024] = v;
    }""" + "".join(f"template __global__ void many<{each}>(int*, int);" for each in range(1, 13))
    tests = ("v < n", "v < n"), ("v <= n", "v < (unsigned)n")
    result = cuwarden.compare(*(nvidia.cubin(source % each, "sm_80") for each in tests), effort="low")
    run = [each.demangled for each in result.kernels if each.results.launches]
    assert (len(run), sum("many<4>" in each for each in run)) == (2, 1)


@pytest.mark.parametrize(("kernel", "passes"), [("summed_b*", True), ("ties*", False), ("unreached*", False)])
def test_the_gate_on_results(kernel, passes):
    assert compared(kernel).passed
    assert compared(kernel, fail_on="results").passed is passes


def test_a_waived_difference_passes_the_gate_on_results():
    waiver = {"rule": "results-changed", "reason": "ties now go to the first"}
    result = compared("ties*", "-fatbin", fail_on="results", config={"waiver": [waiver]})
    assert result.outcomes == {"different": 2}  # its SASS and its PTX
    assert result.passed


def test_launches_outside_an_assumption_are_not_tried():
    assumed = {"kernel": "lost_loop*", "block": 128, "args": {"1": {"max": 128}}}
    assert compared("lost_loop*", config={"assume": [assumed]}).outcomes == {"same": 1}


def test_ptx_is_run_through_ptxas():
    result = compared(["unrolled*", "ties*"], "-ptx")
    assert result.outcomes == {"same": 1, "different": 1}


def test_an_unknown_effort_is_refused():
    with pytest.raises(UsageError, match="effort"):
        compared("ties*", effort="most")


@pytest.mark.parametrize(("config", "outcome"), [("", "different"), ('effort = "none"', "untested")])
def test_the_command_runs_kernels_unless_configured_not_to(config, outcome, tmp_path):
    (tmp_path / "cuwarden.toml").write_text(config)
    command = [
        sys.executable,
        "-m",
        "cuwarden",
        "diff",
        built("-"),
        built("+"),
        "--kernel",
        "ties*",
        "--format",
        "json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert f'"outcome": "{outcome}"' in done.stdout


@pytest.mark.parametrize(
    "source",
    [
        """__global__ void tail(float* out, const float* x, int first, int n) {
          float kept[4] = {x[0] + 1, x[1] + 2, x[2] + 3, x[3] + 4};
          for (int i = 0; i < n; ++i) out[threadIdx.x * n + i] = kept[i - first];
        }""",
        """__global__ void swap(float* out, const float* x, int a, int b, int c) {
          const float* from = x + 4 * threadIdx.x;
          float pixel[3] = {from[0], from[1], from[2]};
          out += 3 * threadIdx.x, out[0] = pixel[a], out[1] = pixel[b], out[2] = pixel[c];
        }""",
    ],
    ids=["unset register", "stale register"],
)
def test_a_value_that_the_source_leaves_undefined_accuses_no_compiler(source):
    sides = (nvidia.cubin(source, "sm_80", "-Xptxas", level) for level in ("-O1", "-O3"))
    (kernel,) = cuwarden.compare(*sides, effort="default").kernels
    assert (kernel.results.outcome, "undefined" in kernel.results.reason) == ("untested", True)
