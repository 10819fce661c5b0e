"""cuwarden as a user gets it: installed outside the checkout."""

import shutil
import sys

import pytest

from tests import nvidia


@pytest.mark.large
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_compares_two_nvjpeg_wheels(route, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        nvidia.ROOT / "cuwarden", source / "cuwarden", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(nvidia.ROOT / name, source)
    if route == "wheel":
        nvidia.run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
        for command in (["init"], ["add", "."], [*author, "commit", "-m", "Release"]):
            nvidia.host("git", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    nvidia.run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    pip = ["-m", "pip", "--python", tmp_path / "venv/bin/python", "install", "--no-compile"]
    nvidia.run(sys.executable, *pip, "-c", nvidia.ROOT / "constraints.txt", requirement)
    shutil.rmtree(source)

    program, wheels = tmp_path / "venv/bin/cuwarden", map(nvidia.wheel, ("nvjpeg-previous", "nvjpeg"))
    ran = nvidia.run(program, "diff", *wheels, "--arch=sm_90", cwd=tmp_path, check=False)
    assert (ran.returncode, ran.stdout[:6], ran.stderr) in [(0, "PASSED", ""), (1, "FAILED", "")]
    assert "250 kernels" in ran.stdout  # 249 pairs, and one that the newer release lacks
    for sample in (
        nvidia.cubin(nvidia.CASES / "cfi/rec.cu"),
        nvidia.nvcc(nvidia.CASES / "cfi/rec.cu", "-ptx"),
    ):
        assert "k_rec" in nvidia.run(program, "cfg", sample, cwd=tmp_path).stdout
