import re

from tests import nvidia


def test_the_examples_run(monkeypatch):
    monkeypatch.chdir(nvidia.ROOT)
    examples = re.findall(r"```python\n(.*?)```", (nvidia.ROOT / "docs/library.md").read_text(), re.DOTALL)
    assert len(examples) >= 3
    exec(compile("\n".join(examples), "docs/library.md", "exec"), {})
