"""The control-flow cases in each build mode, and the site counts that `nvdisasm`'s own listing shows."""

import re
from collections import Counter

from tests import nvidia

CFI = nvidia.CASES / "cfi"
NAMES = sorted(path.stem for path in CFI.glob("*.cu") if not path.stem.startswith("rdc_"))
MODES = ("whole", "object", "linked", "debug")
_FLAGS = {"whole": (), "object": ("-rdc=true",), "debug": ("-G",)}
_TRANSFER = re.compile(
    r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ +)?(BRA|BRXU?|JMP|JMXU?|CALL|RET|EXIT|BPT)\b(\S*) *(.*?) *;"
)


def link(arch, *objects):
    key = "-".join(path.parent.name for path in objects)

    def fill(to):
        copies = [to / f"{index}.cubin" for index in range(len(objects))]
        for copy, path in zip(copies, objects, strict=True):
            copy.write_bytes(path.read_bytes())
        nvidia.run("nvlink", "-arch", arch, *copies, "-o", to / "out")

    return nvidia.made_once(f"linked/{key}", fill) / "out"


def build(case, arch="sm_80", mode="whole"):
    """`case` is a name in cases/cfi, or CUDA source."""
    if case == "rdc":
        return link(arch, build("rdc_a", arch, "object"), build("rdc_b", arch, "object"))
    if mode == "linked":
        return link(arch, build(case, arch, "object"))
    return nvidia.cubin(CFI / f"{case}.cu" if case.isidentifier() else case, arch, *_FLAGS[mode])


def listing(path):
    """Kept beside a compiled cubin, since `nvdisasm` is slow to start."""
    name = f"listed/{path.parent.parent.name}-{path.parent.name}"
    return (
        nvidia.made_once(name, lambda to: (to / "out").write_text(nvidia.run("nvdisasm", path).stdout))
        / "out"
    )


def listed_counts(text):
    """Transfers by kind. A call through a register is `driver` where the cubin's attributes list it as one."""
    counts = Counter()
    for _, opcode, _, operands in _TRANSFER.findall(text):
        through_register = re.match(r"(!?U?P\w+, )?U?R\d", operands)
        kind = {"RET": "return", "CALL": "call" if through_register else "fixed"}.get(opcode)
        counts[kind or ("branch" if opcode.startswith(("BRX", "JMX")) else "fixed")] += 1
    for block in re.findall(r"EIATTR_SYSCALL_OFFSETS.*?(?=//----|\n\s*\.section)", text, re.DOTALL):
        counts["driver"] += len(re.findall(r"\.word\s", block))
    counts["padding"] = len(
        re.findall(r"^(\.L_\w+):\n.*\*/\s+BRA `\(\1\) *;\n(?:.*NOP *;\n)*\.L_\w+:\n(?!\s+/\*)", text, re.M)
    )
    return counts


def assert_counts(result, listed):
    found = Counter(str(site.kind) for site in result.sites)
    driver = listed["driver"] if listed["call"] else 0
    assert found == +Counter(
        {"return": listed["return"], "branch": listed["branch"], "call": listed["call"] - driver}
    )
    assert result.summary["fixed-edge"] == listed["fixed"] + driver - listed["padding"]
