"""Measures the results of `diff` on NVIDIA's libraries: under another compiler, and with one instruction changed."""

import argparse
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import cuwarden
from tests import nvidia
from tests.mutation import sass

_ENTRY = re.compile(r"\.entry (\w+)")
_PER_MODULE, _LARGEST_MODULE = 5, 1 << 20
_BUILDS = {"13": ("ptxas",), "12": ("12.4",), "O1": ("ptxas", "-O1")}


def _modules(seed):
    """PTX of nvJPEG, cuRAND, cuSPARSE and NPP, in a seeded order."""
    paths = [
        *map(nvidia.library, ("nvjpeg", "curand", "cusparse")),
        *sorted(nvidia.unpacked("npp").rglob("*.so*")),
    ]
    images = [
        image
        for path in paths
        if not path.name.startswith(("libnppc.", "libnppisu."))  # these have no kernels
        for image in cuwarden.load(path, isa="ptx").images
    ]
    random.Random(seed).shuffle(images)
    texts = (image.read().rstrip(b"\0").decode() for image in images)
    return (text for text in texts if len(text) < _LARGEST_MODULE and _ENTRY.search(text))


def builds(count, seed):
    """A folder for each compiler, with a few kernels of each module, for sm_80 and sm_90 in turn."""

    def fill(folder):
        pick, seen = random.Random(seed), set()
        for name in _BUILDS:
            (folder / name).mkdir()
        for number, text in enumerate(_modules(seed)):
            arch, entries = ("sm_80", "sm_90")[number % 2], sorted(set(_ENTRY.findall(text)) - seen)
            entries = pick.sample(entries, min(len(entries), _PER_MODULE, count - len(seen)))
            # An older ptxas refuses a newer `.version`. A module that needs a newer one is left out.
            text = re.sub(r"\.target \w+", f".target {arch}", re.sub(r"\.version \S+", ".version 8.4", text))
            (folder / "in.txt").write_text(text)
            made = [folder / name / f"{number}.cubin" for name in _BUILDS]
            commands = (
                [tool if tool == "ptxas" else nvidia.old_ptxas(tool), f"-arch={arch}", *flags, "-o", path]
                for path, (tool, *flags) in zip(made, _BUILDS.values(), strict=True)
            )
            given = "-e", ",".join(entries), folder / "in.txt"
            if entries and all(nvidia.run(*each, *given, check=False).returncode == 0 for each in commands):
                seen.update(entries)
            else:
                for path in made:
                    path.unlink(missing_ok=True)
            if len(seen) == count:
                break
        (folder / "in.txt").unlink()

    return nvidia.made_once(f"recompiled/libraries-{count}-{seed}", fill)


def _compared(base, head):
    began = time.process_time()
    result = cuwarden.compare(cuwarden.load(base, jobs=1), cuwarden.load(head, jobs=1))
    return result.kernels, time.process_time() - began


def _errors(kernel):
    return [each for each in kernel.findings if each.severity == "error" and each.amount is None]


def recompiles(folder, other):
    kernels, seconds = _compared(folder / other, folder / "13")
    changed = [each for each in kernels if each.verdict != "identical"]
    for each in changed:
        if not each.results.outcome.holds or _errors(each):
            said = [finding.rule for finding in _errors(each)]
            print(
                f"  {Path(each.head_image).name} {each.name[:70]}: {each.results.outcome} {said} {each.results.reason}"
            )
    counts = Counter(each.results.outcome.value for each in changed)
    print(f"{len(kernels)} kernels, {len(changed)} changed, in {seconds:.0f} s: {dict(counts)}")
    print(
        f"{sum(each.results.outcome.holds for each in changed) / len(changed):.1%} proved, same or rounding"
    )


def mutants(folder, count, seed):
    """One harmful change to the code of each kernel. Not every such change can alter a result."""
    made = {}
    with tempfile.TemporaryDirectory() as scratch:
        sides = Path(scratch, "base"), Path(scratch, "head")
        for each in sides:
            each.mkdir()
        mutators = {name: each for name, each in sass.HARMFUL.items() if each is not sass.attribute_changed}
        for path in sorted((folder / "13").iterdir(), key=lambda each: int(each.stem)):
            mutated = sass.mutate(sass.read(path), mutators, seed + int(path.stem))
            for side, data in zip(sides, (path.read_bytes(), mutated.data), strict=True):
                (side / path.name).write_bytes(data)
            made |= {each.kernel: (path.name, each) for each in mutated.mutants}
            if len(made) >= count:
                break
        kernels, seconds = _compared(*sides)
    counts, kinds = Counter(), defaultdict(list)
    for each in (each for each in kernels if each.name in made):
        outcome = "error" if _errors(each) else each.results.outcome.value
        counts[outcome] += 1
        kinds[made[each.name][1].kind].append(outcome in ("error", "different"))
        if outcome not in ("error", "different"):
            print(f"  {made[each.name][0]} {str(made[each.name][1])[-110:]}: {outcome} {each.results.reason}")
    print(f"{counts.total()} mutants in {seconds:.0f} s: {dict(counts)}")
    print("; ".join(f"{kind} {sum(caught)} of {len(caught)}" for kind, caught in sorted(kinds.items())))
    print(f"{(counts['error'] + counts['different']) / counts.total():.1%} are different or get an error")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.results", description=__doc__)
    parser.add_argument("what", choices=["build", "12", "O1", "mutants"])
    parser.add_argument("--kernels", type=int, default=500)
    parser.add_argument("--mutants", type=int, default=500)
    parser.add_argument("--seed", type=int, default=17, help="the engine was tuned on seeds 1 to 14")
    options = parser.parse_args()
    built = builds(options.kernels, options.seed)
    if options.what == "mutants":
        mutants(built, options.mutants, options.seed)
    elif options.what != "build":
        recompiles(built, options.what)
