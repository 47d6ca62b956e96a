"""Builds the C extensions. The rest of the package's description is in setup.cfg."""

import sys
from glob import glob

from setuptools import Extension, setup

# Fused multiply-adds would round the resize weights differently from one processor to the next.
# Python's own -fwrapv would slow the portable loops.
FLAGS = ["-std=gnu11", "-O3", "-g0", "-ffp-contract=off", "-fno-wrapv", "-fvisibility=hidden"]
# auditwheel refuses an extension that names no C library, and the linker drops one that is never called.
LINK_FLAGS = ["-Wl,--no-as-needed"] if sys.platform == "linux" else []
PACKAGES = ["base", "image", "storage", "tfrecord", "sources/containers", "sources/selection"]


def extension_in(package: str) -> Extension:
    return Extension(
        f"torch_i1.{package.replace('/', '.')}.native",
        sources=sorted(glob(f"torch_i1/{package}/csrc/*.c")),
        depends=sorted(glob(f"torch_i1/{package}/csrc/*.h") + glob("torch_i1/csrc/*.h")),
        include_dirs=["torch_i1/csrc"],
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("PY_SSIZE_T_CLEAN", None)],
        extra_compile_args=FLAGS,
        extra_link_args=LINK_FLAGS,
        libraries=["m"],
        py_limited_api=True,
        # Without a compiler the install succeeds, and each package takes its plain route.
        optional=True,
    )


setup(
    ext_modules=list(map(extension_in, PACKAGES)),
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
