"""`python -m fuzz [--seconds N] [TARGET...]` runs libFuzzer on each target in turn, and exits with 1 on a finding.

An input's first byte numbers the seed that it came from. Corpora and findings are kept in `build/fuzz`, and
`--replay FILE` runs one finding of the named target again.
"""

import argparse
import contextlib
import importlib
import multiprocessing
import os
import pkgutil
import random
import sys
import traceback
from pathlib import Path

FOLDER = Path(__file__).parent.parent / "build" / "fuzz"
_INSTRUMENTED = ("binaries", "cfg", "diff", "guard", "isa", "parsers", "program", "runtime")


def _instrument():
    """Once, before the targets fork. Modules that are imported on first use would otherwise be missed."""
    import atheris

    with atheris.instrument_imports(include=["cuwarden"], enable_loader_override=False):
        for name in _INSTRUMENTED:
            package = importlib.import_module(f"cuwarden.{name}")
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                if "cupy" not in module.name and "emulator" not in module.name:
                    importlib.import_module(module.name)


def _fuzz(name, target, seconds):
    import atheris

    from cuwarden import CuwardenError

    seeds, corpus, seen = target.seeds(), FOLDER / name, set()
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        target.run(seed, seed)
        (corpus / f"seed-{number}").write_bytes(bytes([number]) + seed)

    def run(data):
        try:
            if data[1:]:
                target.run(seeds[data[0] % len(seeds)], data[1:])
        except CuwardenError:
            pass
        except Exception as error:  # one finding for each place, and the search goes on
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if place not in seen:
                seen.add(place)
                (FOLDER / "findings" / f"{name}-{place}").write_bytes(data)
                traceback.print_exc(limit=-5)

    def mutate(data, _most, number):
        rng = random.Random(number)
        # Nothing else leads back from an input that fails early.
        if len(data) < 2 or rng.random() < 0.3:
            index = rng.randrange(len(seeds))
            data = bytes([index]) + seeds[index]
        return (data[:1] + target.mutator(seeds[data[0] % len(seeds)])(data[1:], rng, atheris.Mutate))[:_most]

    options = {
        "max_total_time": seconds,
        "max_len": 2 * max(map(len, seeds)),
        "mutate_depth": 2,
        "cross_over": 0,
        "timeout": 30,
        "rss_limit_mb": 1024,
        "artifact_prefix": f"{FOLDER / 'findings' / name}-",
    }
    flags = [f"-{key}={value}" for key, value in options.items()]
    atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    os.environ["CUWARDEN_CACHE_DIR"] = str(FOLDER / "cache")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if not arguments.replay:
        _instrument()
    from cuwarden import CuwardenError
    from fuzz.targets import TARGETS

    if set(arguments.targets) - TARGETS.keys() or (arguments.replay and len(arguments.targets) != 1):
        parser.error(f"the targets are {', '.join(TARGETS)}, and --replay takes one")
    if arguments.replay:
        target, data = TARGETS[arguments.targets[0]], arguments.replay.read_bytes()
        seeds = target.seeds()
        with contextlib.suppress(CuwardenError):
            target.run(seeds[data[0] % len(seeds)], data[1:])
        return 0
    (FOLDER / "findings").mkdir(parents=True, exist_ok=True)
    problems = []
    for name in arguments.targets or TARGETS:
        print(f"Fuzzing {name}", flush=True)
        process = multiprocessing.get_context("fork").Process(
            target=_fuzz, args=(name, TARGETS[name], arguments.seconds)
        )
        process.start()
        process.join()
        problems += [f"{name} ended with exit code {process.exitcode}"] * bool(process.exitcode)
    problems += map(str, sorted((FOLDER / "findings").iterdir()))
    print("\n".join(problems) or "No findings")
    return int(bool(problems))


sys.exit(main())
