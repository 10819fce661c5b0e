"""Instances that differ only in constants share a search for edits. That must hide nothing in any of them."""

import cuwarden
from cuwarden.diff.edits.alignment import Alignment
from tests import nvidia

SOURCE = """
template <int N> __global__ void scale(float* y, const float* x, const double* w, int n) {
  const float a = x[threadIdx.x], b = x[threadIdx.x + n];
  const float square = %s;
  y[threadIdx.x] = (%s) * square * %s + N;
  y[threadIdx.x + n] = w[threadIdx.x] * %s;
}
"""
BASE = ("a * a + b", "a - b", "0.3f", "0.1")
HEAD = ("__fmul_rn(a, a) + b", "N == 13 ? b - a : a - b", "(N == 15 ? 0.7f : 0.3f)", "(N == 17 ? 0.2 : 0.1)")
INSTANCES = "".join(
    f"template __global__ void scale<{n}>(float*, const float*, const double*, int);\n" for n in range(11, 20)
)


def findings(kernel=None):
    sides = (
        cuwarden.load(nvidia.cubin(SOURCE % each + INSTANCES), kernel=kernel, jobs=1) for each in (BASE, HEAD)
    )
    kernels = cuwarden.compare(*sides, effort="none").kernels
    return {
        each.demangled[11:13]: (each.reason, [found.message for found in each.findings]) for each in kernels
    }


def test_each_instance_gets_what_it_gets_alone(monkeypatch):
    alone = {name: each for n in range(11, 20) for name, each in findings(f"*<{n}>*").items()}
    assert {name for name, (_, found) in alone.items() if found} == {"13", "15", "17"}
    searches, search = [], Alignment.__init__
    monkeypatch.setattr(Alignment, "__init__", lambda *arguments: searches.append(search(*arguments)))
    assert findings() == alone
    assert len(searches) == 4
