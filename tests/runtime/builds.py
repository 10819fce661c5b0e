"""Cubins for the emulator's tests. nvcc runs once for each source, and ptxas once for each architecture."""

import functools
import hashlib

import numpy as np

from cuwarden.runtime.running import run
from tests import nvidia

ARCHS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_120")


@functools.cache
def build(sources, arch, linked=False, flags=(), virtual="sm_75"):
    """A whole-program cubin of one source, or a linked `-rdc` cubin of a tuple of them."""
    sources = sources if isinstance(sources, tuple) else (sources,)
    modules = [
        nvidia.nvcc(each, "-ptx", f"-arch={virtual}", f"-rdc={str(linked).lower()}", *flags)
        for each in sources
    ]
    debug = ["-g", "--dont-merge-basicblocks", "--return-at-end"] * ("-G" in flags)

    def fill(to):
        for number, module in enumerate(modules):
            output = ["-c", "-o", f"{number}.o"] if linked else ["-o", "out.cubin"]
            nvidia.run("ptxas", f"-arch={arch}", *debug, module, *output, cwd=to)
        if linked:
            nvidia.run("nvlink", f"-arch={arch}", *sorted(to.glob("*.o")), "-o", "out.cubin", cwd=to)

    key = hashlib.sha256(repr((modules, arch)).encode()).hexdigest()[:20]
    return (nvidia.made_once(f"assembled/{key}", fill) / "out.cubin").read_bytes()


def buffer(array):
    array = np.asarray(array)
    return {"dtype": array.dtype.name, "values": array.ravel().tolist()}


def launch(kernel, *args, grid=1, block=32, shared_bytes=None, **arrays):
    """A launch file of one launch, with a buffer for each array."""
    entry = {"kernel": kernel, "grid": grid, "block": block, "args": list(args)}
    entry |= {} if shared_bytes is None else {"shared_bytes": shared_bytes}
    return {"buffers": {name: buffer(array) for name, array in arrays.items()}, "launch": [entry]}


def emulate(cubin, launches, **options):
    return run(cubin, launches, device="cpu", **{"max_steps": 100_000, **options})


def outputs(cubin, launches, **options):
    result = emulate(cubin, launches, **options)
    assert result.stop is None, result.stop
    return result.buffers
