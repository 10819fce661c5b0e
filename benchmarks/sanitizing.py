"""Measures `sanitize` on seeded samples of NVIDIA's libraries, and the emulator's speed. All times are CPU time."""

import argparse
import gc
import itertools
import random
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cuwarden
from cuwarden.binaries.cubin import read_cubin
from cuwarden.emulator.listing import WORD
from cuwarden.emulator.program import Program
from cuwarden.ir.ops import Purpose
from cuwarden.sanitizer import images, kernels
from cuwarden.sanitizer.outcome import Health
from cuwarden.sanitizer.search import EFFORTS, Search
from cuwarden.sanitizer.subject import Subject
from tests import nvidia

_KERNEL = nvidia.CASES / "kernels" / "gemm_nt.cu"
_NOP = (0x000FC000000000000000000000007918).to_bytes(WORD, "little")
_TUNED_ON, _RELEASE = 1, "2b36b90"
_AT_ONCE, _LONGEST_ORACLE = 48, 200_000
_TIMED = """
import cuwarden, os, time, timeit
assert cuwarden.__file__.startswith(os.getcwd())
code = cuwarden.load({!r})
def run():
    assert cuwarden.run(code, {!r}, device="cpu").status == "ok"
print(min(timeit.repeat(run, timer=time.process_time, number=1, repeat=4)))
"""


def _cpu():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def _drawn(pools, count, seed):
    chosen = random.Random(seed)
    return list(itertools.chain(*zip(*(chosen.sample(pool, count // 2) for pool in pools), strict=True)))


def sample(count, seed):
    """Kernels with and without static shared memory in turn. Other seeds leave out those that were tuned on."""
    paths = [
        *sorted(nvidia.unpacked("npp").rglob("*.so*")),
        *map(nvidia.library, ("cusparse", "curand", "nvjpeg")),
    ]
    pools = [], []
    for path in paths:
        if not path.name.startswith(("libnppc.", "libnppisu.")):  # these have no kernels
            for image in cuwarden.load(path, arch=["sm_80", "sm_90"], isa="sass").images:
                cubin = read_cubin(image.read(), image.id)
                for symbol in (cubin.symbols[each] for each in cubin.kernels):
                    shared = cubin.sections[cubin.owned[symbol.section].get("shared", 0)].size
                    pools[shared > 1024 * (cubin.arch.number >= 90)].append((image, symbol.name))
    if seed != _TUNED_ON:
        tuned = set(_drawn(pools, 1000, _TUNED_ON))
        pools = [[each for each in pool if each not in tuned] for pool in pools]
    return _drawn(pools, 1000, seed)[:count]


def _subjects(chosen):
    """None for a kernel that cannot be loaded. As in the command, many share one start of `nvdisasm`."""
    for start in range(0, len(chosen), _AT_ONCE):
        cubins = (
            (read_cubin(image.read(), image.id), name) for image, name in chosen[start : start + _AT_ONCE]
        )
        some = [None if cubin.relocatable else Subject(Program(cubin), name) for cubin, name in cubins]
        loaded = [each is not None for each in some]
        ready = images.in_turn(list(filter(None, some)), None)
        del some
        yield from (next(ready) if each else None for each in loaded)


def _compiling(*flags):
    with tempfile.TemporaryDirectory() as folder:
        began = _cpu()
        nvidia.run("nvcc", *flags, "-arch=sm_80", _KERNEL, "-o", Path(folder, "out"))
        return _cpu() - began


def libraries(chosen):
    """`nvcc` is timed between the kernels, so that both meet the same load."""
    seconds, coverage, counts, start = [], [], Counter(), _cpu()
    compiling = {"-cubin": [], "-c": []}
    for number, subject in enumerate(_subjects(chosen)):
        began = time.process_time()
        outcome = subject and kernels.sanitize_kernel(subject)
        seconds.append(time.process_time() - began)
        coverage.append(outcome.covered / outcome.instructions if outcome else 0)
        counts[outcome.health if outcome else Health.UNTESTED] += 1
        if outcome and outcome.health is Health.FAULTY:
            print(
                f"  {number}: {subject.cubin.where} {subject.name[:90]}: {outcome.bugs[0].message}",
                flush=True,
            )
        for flag, times in compiling.items() if not number % (len(chosen) // 8 + 1) else ():
            times.append(_compiling(flag))
    loading = (_cpu() - start - sum(seconds) - sum(map(sum, compiling.values()))) / len(chosen)
    print(f"{len(chosen):,} kernels: " + ", ".join(f"{counts[each]} {each}" for each in Health))
    print(
        f"Mean coverage {statistics.fmean(coverage):.1%}; peak memory {resource.getrusage(0).ru_maxrss >> 10} MB"
    )
    median = statistics.median(seconds) + loading
    print(f"Median {median:.3f} s, of which {loading:.3f} s to unpack and disassemble;")
    print(f"mean {statistics.fmean(seconds) + loading:.2f} s, longest {max(seconds):.0f} s")
    for flag, times in compiling.items():
        usual = statistics.median(times)
        print(
            f"`nvcc {flag}` of a one-kernel file takes {usual:.2f} s: the median is {median / usual:.2f} of that"
        )


def _shows(search, mutant, attempts):
    """The oracle is no detector: it runs a block's warps one at a time, from either end, and compares the results."""
    sides = search, Search(mutant, EFFORTS["default"], roles=search.guesser.roles)
    for attempt, order in itertools.product(attempts, (1, -1)):
        results = []
        for side in sides:
            side.examiner.prepare = lambda emulator, order=order: vars(emulator).update(
                warp_order=order, only_blocks=[(0, 0, 0)]
            )
            results.append(side.run(attempt.guess, _LONGEST_ORACLE).left)
        if results[0] != results[1]:
            return True
    return False


def _without_barrier(subject, pick):
    """The kernel less one barrier that a clean launch passes; its offset; the search, and two such launches."""
    events = subject.sites.events.items()
    barriers = [
        site for site, each in events if each.effect.purpose is Purpose.BLOCK_BARRIER and site in subject.code
    ]
    if not barriers or subject.clustered:
        return None
    search = Search(subject, EFFORTS["default"])
    search.explore()
    clean = (each for each in search.attempts if each.trial.clean and each.trial.stored and not each.odd)
    attempts = sorted(clean, key=lambda each: -len(each.trial.executed))
    passed = [each for each in barriers if any(attempt.trial.executed.get(each) for attempt in attempts)]
    if not passed or search.errors():
        return None
    cubin, site = subject.cubin, pick.choice(passed)
    offset = site - subject.program.loaded.addresses[subject.section]
    at = cubin.sections[subject.section].offset + offset
    mutant = Subject(
        Program(read_cubin(cubin.data[:at] + _NOP + cubin.data[at + WORD :], cubin.where)), subject.name
    )
    return mutant, offset, search, [each for each in attempts if each.trial.executed.get(site)][:2]


def barriers(subjects, seed):
    counts = Counter()
    for number, subject in subjects:
        if not (found := _without_barrier(subject, random.Random(seed + number))):
            continue
        (mutant, offset, search, attempts), cubin = found, subject.cubin
        outcome = kernels.sanitize_kernel(mutant)
        caught, matters = outcome.health is Health.FAULTY, _shows(search, mutant, attempts)
        counts[matters, caught] += 1
        if matters and not caught:
            print(f"  {number}: missed {offset:#x} in {cubin.where} {subject.name[:90]}", flush=True)
    matter = counts[True, True] + counts[True, False]
    print(
        f"{counts.total()} barriers disabled; {matter} change results, of which {counts[True, True]} are caught"
    )
    print(f"{counts[False, True]} of the other {counts.total() - matter} are reported too")


def speed():
    """Against the first release, which is taken from the checkout's history."""

    def check_out(to):
        nvidia.host("git", "archive", "-o", to / "all.tar", _RELEASE, "cuwarden", cwd=nvidia.ROOT)
        nvidia.host("tar", "xf", "all.tar", cwd=to)

    buffers = {name: {"dtype": "float32", "size": 1 << 16, "fill": "random"} for name in "abc"}
    launch = {
        "buffers": buffers,
        "launch": [{"kernel": "*", "block": [16, 16], "args": [*buffers, 16, 16, 2048]}],
    }
    cubin = nvidia.cubin(_KERNEL)
    steps, rates = cuwarden.run(cubin, launch, device="cpu").steps, []
    for folder in (nvidia.ROOT, nvidia.made_once(f"release/{_RELEASE}", check_out)):
        timed = nvidia.run(sys.executable, "-c", _TIMED.format(str(cubin), launch), cwd=folder).stdout
        rates.append(steps / float(timed))
    print(
        f"One block of 256 threads runs {rates[0]:,.0f} warp instructions a second, and {rates[1]:,.0f} at {_RELEASE}:"
    )
    print(f"{rates[0] / rates[1]:.1f} times as many")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sanitizing", description=__doc__)
    parser.add_argument("what", choices=["speed", "libraries", "barriers"])
    parser.add_argument("--kernels", type=int, default=1000, help="at most 1,000")
    parser.add_argument("--seed", type=int, default=10)
    options = parser.parse_args()
    gc.set_threshold(100_000, 20, 20)  # as the command does
    if options.what == "speed":
        speed()
    elif options.what == "libraries":
        with ProcessPoolExecutor(1) as pool:  # the draw reads every library whole, which `sanitize` does not
            drawn = pool.submit(sample, options.kernels, options.seed).result()
        libraries(drawn)
    else:
        subjects = enumerate(_subjects(sample(options.kernels, options.seed)[1::2]))
        barriers((each for each in subjects if each[1]), options.seed)
