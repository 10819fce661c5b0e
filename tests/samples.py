"""Small builds of every kind, for the tests of readers and commands."""

import io
import zipfile

from tests import nvidia

SCALE = """
__constant__ float table[4] = {1, 2, 3, 4};
extern "C" __global__ void scale(float* p, int n) {
  for (int i = threadIdx.x; i < n; i += 64) p[i] = p[i] / table[i & 3];
}
"""
OTHER_SCALE = SCALE.replace("p[i] / table", "p[i] + table")
BOTH = ("-gencode=arch=compute_80,code=[sm_80,compute_80]", "-gencode=arch=compute_90,code=sm_90")
BOTH_IMAGES = [("ptx", "sm_80"), ("sass", "sm_80"), ("sass", "sm_90")]


def ptx(body="ret;", name="k", before="", header="", target="sm_80"):
    """A module with one kernel, which has a pointer in %rd0."""
    return f".version 8.0\n.target {target}\n.address_size 64\n{before}\n{entry(body, name, header)}".encode()


def entry(body="ret;", name="k", header=""):
    return (
        f".visible .entry {name}(.param .u64 p) {header}\n{{\n.reg .b32 %r<9>;\n.reg .b64 %rd<9>;\n"
        f".reg .pred %p<9>;\nld.param.u64 %rd0, [p];\n{body}\n}}\n"
    )


def fatbin(source=SCALE, *flags):
    return nvidia.nvcc(source, "-fatbin", *BOTH, *flags)


def host_object(source=SCALE, *flags):
    return nvidia.nvcc(source, "-c", "-Xcompiler=-fPIC", *BOTH, *flags)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return data.getvalue()


def archived(folder, objects, mode="qc"):
    """A static library whose members are all called `k.o`."""
    for number, each in enumerate(objects):
        (folder / str(number)).mkdir(parents=True)
        (folder / str(number) / "k.o").write_bytes(each.read_bytes())
    nvidia.host("ar", mode, "libk.a", *(f"{number}/k.o" for number in range(len(objects))), cwd=folder)
    return folder / "libk.a"
