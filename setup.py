"""Builds the C extension. The rest of the package's description is in setup.cfg."""

from glob import glob

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Fused multiply-adds would round the resize weights differently from one processor to the next.
# Python's own -fwrapv would slow the portable loops.
UNIX_FLAGS = ["-std=gnu11", "-O3", "-g0", "-ffp-contract=off", "-fno-wrapv", "-fvisibility=hidden"]


class BuildExtension(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if self.compiler.compiler_type == "msvc":
            extension.extra_compile_args = ["/std:c11"]
        else:
            extension.extra_compile_args = UNIX_FLAGS
            extension.libraries = ["m"]
        super().build_extension(extension)


setup(
    ext_modules=[
        Extension(
            "torch_i1.image._native",
            sources=sorted(glob("torch_i1/image/csrc/*.c")),
            depends=sorted(glob("torch_i1/image/csrc/*.h")),
            define_macros=[("Py_LIMITED_API", "0x030B0000"), ("PY_SSIZE_T_CLEAN", None)],
            py_limited_api=True,
            # Without a compiler the install succeeds, and Pillow decodes.
            optional=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
