import json
from pathlib import Path

import pytest


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path):
    """Puts the fake CuPy on the child process's path. Call it with settings; it returns a reader of the log."""
    monkeypatch.syspath_prepend(Path(__file__).parent / "fake")
    log = tmp_path / "cupy.log"

    def configure(**settings):
        monkeypatch.setenv("FAKE_CUPY", json.dumps({"log": str(log), **settings}))
        return lambda: [line.split() for line in log.read_text().splitlines()]

    configure()
    return configure
