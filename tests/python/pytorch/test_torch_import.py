"""Importing torch on a host where a vendor's plug-in cannot load its library."""

import os
import sys

import pytest
from harness import run

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


@pytest.fixture
def python(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("import ctypes\nctypes.CDLL('libhccl-absent.so')\n")
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[torch.backends]\nbroken = broken:load\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv(AUTOLOAD, raising=False)
    return lambda *args, **options: run(sys.executable, *args, **options)


def test_the_import_keeps_plug_ins_off(python):
    result = python("-c", f"import devclient.torch, torch, os; print(os.getenv('{AUTOLOAD}'))")
    assert result.stdout == "None\n", result.stderr


def test_the_users_choice_stands(python):
    result = python("-m", "devclient.run", "-c", "import devclient.torch", env={AUTOLOAD: "1"})
    assert result.returncode == 1 and "libhccl-absent.so" in result.stderr


def test_an_unchanged_script(python, tmp_path):
    script = tmp_path / "a script.py"
    script.write_text("import torch\nimport sys\nprint(__name__, sys.argv[1:])\nsys.exit(3)\n")
    assert "libhccl-absent.so" in python(script).stderr
    result = python("-m", "devclient.run", script, "--help", "a b")
    assert (result.returncode, result.stdout) == (3, "__main__ ['--help', 'a b']\n"), result.stderr
    assert python("-m", "devclient.run").returncode == 2
