from kernels import compile_scale

import cuwarden


def test_scale_stays_lean():
    cuwarden.assert_within_budget(
        compile_scale(), max_spill_bytes=0, max_registers=32, forbid=["DMUL", "DFMA"]
    )


def test_a_larger_block_costs_no_occupancy():
    cuwarden.assert_no_regression(compile_scale(block=128), compile_scale(block=256))
