"""What happens without the extension, a compiler or ISA-L's C symbols."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.image.cases import MAX_PIXELS, random_png
from torch_i1.image import crc32, decode, decode_rgb, decoder_name
from torch_i1.image.tuned import TunedDecoder

ROOT = Path(__file__).parents[2]

WITHOUT_EXTENSION = """
import sys
sys.modules["torch_i1.image.native"] = None
from PIL import Image
from tests.image.cases import saved
from torch_i1.image import decode_rgb, decoder_name

print(decoder_name(), "torch" in sys.modules)
print("decoding", file=sys.stderr)
for _ in range(2):
    print(decode_rgb(saved(Image.new("RGB", (1, 1), (1, 2, 3))), max_pixels=1).tolist())
"""


def test_without_the_extension_pillow_decodes_and_the_first_use_says_so():
    run = subprocess.run([sys.executable, "-c", WITHOUT_EXTENSION], cwd=ROOT, capture_output=True, text=True)
    assert run.stdout.splitlines() == ["pillow False", "[[[1, 2, 3]]]", "[[[1, 2, 3]]]"], run.stderr
    first, warning = run.stderr.splitlines()
    assert first == "decoding"
    assert "torch_i1.image.native" in warning
    assert "Install a C compiler" in warning


def test_without_a_compiler_the_build_succeeds(tmp_path):
    for name in ("setup.py", "setup.cfg", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "torch_i1", tmp_path / "torch_i1", ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    environment = {**os.environ, "CC": str(tmp_path / "no-compiler")}
    command = [sys.executable, "setup.py", "build", "--build-lib", "built"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert [path.name for path in (tmp_path / "built/torch_i1/image").glob("native*")] == ["native.pyi"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_the_fastest_route_that_this_machine_has_is_in_use():
    has_avx2 = {"avx2", "fma", "bmi2"} <= set(Path("/proc/cpuinfo").read_text().split())
    assert decoder_name() == ("neon" if platform.machine() == "aarch64" else "avx2" if has_avx2 else "portable")
    assert TunedDecoder(vector=False).name == "portable"
    assert isinstance(crc32.find_crc32(), int)


def test_a_wheel_that_exports_nothing_is_called_through_python(monkeypatch):
    library_without_isal = ctypes.CDLL(np.random.bit_generator.__file__)
    monkeypatch.setattr(ctypes, "CDLL", lambda path: library_without_isal)
    assert crc32.find_crc32()(b"123456789") == 0xCBF43926


def test_an_interrupt_inside_a_python_checksum_reaches_the_caller(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(decode, "_decoder", TunedDecoder(crc32=interrupt))
    with pytest.raises(KeyboardInterrupt):
        decode_rgb(random_png(np.random.default_rng(0), 4, 4), max_pixels=MAX_PIXELS)
