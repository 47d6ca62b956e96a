"""A stand-in for the part of CuPy 14 that the back end uses, which runs the real kernels on the CPU.

It is stricter than CuPy wherever a GPU would go wrong quietly: work must be on torch's current stream and
the entered device, memory starts as garbage and has guard bands, C2R destroys its input, argument types must
match the kernel's, and an array's values cannot be read from Python at all.
"""

import contextlib
import ctypes
import functools
import importlib.machinery
import re
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import torch

GUARD, GARBAGE = 256, 0x7F


@functools.cache
def compile_for_cpu(code, options):
    assert "--fmad=false" in options
    exports = "".join(f"EXPORT({name})\n" for name in kernel_names(code))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        command = ["g++", "-x", "c++", "-std=c++17", "-O1", "-ffp-contract=off", "-shared", "-fPIC"]
        command += ["-Wall", "-Werror", "-include", Path(__file__).with_name("cuda_shim.h")]
        command += [option for option in options if option.startswith("-D")]
        subprocess.run([*command, "-", "-o", library], input=code + exports, text=True, check=True)
        return ctypes.CDLL(library)


def kernel_names(code):
    return re.findall(r"__global__ void (?:__launch_bounds__\(BLOCK\)\s+)?(\w+)\(", code)


class Array:
    def __init__(self, values):
        self._values = values
        self.shape, self.dtype, self.size, self.strides = (
            values.shape,
            values.dtype,
            values.size,
            values.strides,
        )
        self.data = SimpleNamespace(ptr=values.ctypes.data)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return Array(self._values[index])


class MemoryPool:
    def __init__(self):
        self.live, self.idle, self.releases = {}, [], 0

    def malloc(self, size):
        fitting = [block for block in self.idle if block >= size]
        block = min(fitting, default=size)
        if fitting:
            self.idle.remove(block)
        memory = np.full(size + 2 * GUARD, GARBAGE, np.uint8)
        self.live[id(memory)] = weakref.ref(memory), block
        weakref.finalize(memory, lambda key: self.idle.append(self.live.pop(key)[1]), id(memory))
        return memory[GUARD : GUARD + size]

    def check_guards(self):
        for reference, _ in list(self.live.values()):
            assert (reference()[:GUARD] == GARBAGE).all() and (reference()[-GUARD:] == GARBAGE).all()

    def free_bytes(self):
        return sum(self.idle)

    def total_bytes(self):
        return self.free_bytes() + sum(block for _, block in self.live.values())

    def free_all_blocks(self):
        self.idle.clear()
        self.releases += 1


class Plan:
    def __init__(self, shim, source, size, kind):
        self._shim, self._stream, self._size, self._kind = shim, shim.stream, tuple(size), kind
        self._source = source.shape, source.dtype
        assert shim.allocator is None, "a work area would pin a block of the pool"
        self.work_area = SimpleNamespace(mem=SimpleNamespace(size=source._values.nbytes))
        shim.live_plans.add(self)

    def fft(self, source, result, direction):
        self._shim.queue(self._kind)
        assert self._stream == self._shim.stream, "two streams share a work area"
        assert (source.shape, source.dtype) == self._source
        for array in (source, result):
            assert array._values.flags.c_contiguous and array.data.ptr % (2 * array._values.real.itemsize) == 0
        with np.errstate(all="ignore"):
            if self._kind == "R2C":
                values = np.fft.rfft2(source._values)
            else:
                values = np.fft.irfft2(source._values, self._size, norm="forward")
                source._values.view(np.uint8)[:] = GARBAGE
        assert values.shape == result.shape
        result._values[:] = values


class Shim:
    """The modules, and a record of what was asked of them. Set `torch_stream` to change streams."""

    def __init__(self):
        self.torch_stream = 0
        self.stream = self.allocator = self.device = self.torch_device = None
        self.pools, self.plans, self.queued = [], [], []
        self.live_plans, self.peak_bytes = weakref.WeakSet(), 0

    def install(self, monkeypatch):
        cuda = SimpleNamespace(
            Device=lambda index: self._entered("device", [index]),
            MemoryPool=self._pool,
            Stream=SimpleNamespace(from_external=self._from_external),
            get_current_stream=lambda: SimpleNamespace(ptr=self.stream),
            using_allocator=lambda allocator: self._entered("allocator", allocator),
        )
        cupy = {
            "cuda": cuda,
            "empty": self._empty,
            "from_dlpack": self._from_dlpack,
            "RawModule": self._module,
        }
        contents = {
            "cupy": {"__version__": "14.3.0", **cupy},
            "cupyx": {},
            "cupyx.scipy": {},
            "cupyx.scipy.fftpack": {"get_fft_plan": self._plan},
        }
        for name, members in contents.items():
            module = ModuleType(name)
            vars(module).update(members, __spec__=importlib.machinery.ModuleSpec(name, None))
            monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(torch.cuda, "device", lambda device: self._entered("torch_device", [device.index]))
        # Like the streams of torch 2.6, it has no __cuda_stream__.
        monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=self.torch_stream))

    def queue(self, name):
        self._check_place()
        self.queued.append(name)
        self.peak_bytes = max(self.peak_bytes, self.held_bytes())

    def held_bytes(self):
        work_areas = sum(plan.work_area.mem.size for plan in self.live_plans)
        return work_areas + sum(pool.total_bytes() for pool in self.pools)

    def _check_place(self):
        assert self.device is not None and self.device == self.torch_device, "the device was not entered"
        assert self.stream == self.torch_stream, "not on torch's current stream"

    @contextlib.contextmanager
    def _entered(self, name, value):
        previous = getattr(self, name)
        setattr(self, name, value)
        try:
            yield
        finally:
            setattr(self, name, previous)

    def _from_external(self, stream):
        version, pointer = stream.__cuda_stream__()
        assert version == 0
        return self._entered("stream", pointer)

    def _pool(self):
        self.pools.append(MemoryPool())
        return self.pools[-1]

    def _empty(self, shape, dtype):
        self._check_place()
        return Array(self.allocator(int(np.prod(shape)) * np.dtype(dtype).itemsize).view(dtype).reshape(shape))

    def _from_dlpack(self, tensor):
        """Torch's exporter refuses gradients, and NumPy refuses bfloat16, as CuPy does without ml_dtypes."""
        self._check_place()
        return Array(np.from_dlpack(tensor))

    def _plan(self, source, shape, axes, value_type):
        assert axes == (1, 2) and not source._values.flags.f_contiguous
        assert source.dtype.kind == {"R2C": "f", "C2R": "c"}[value_type]
        self.plans.append((value_type, len(source), *shape))
        return Plan(self, source, shape, value_type)

    def _module(self, *, code, options):
        library = compile_for_cpu(code, options)
        return SimpleNamespace(get_function=lambda name: functools.partial(self._launch, library, options, name))

    def _launch(self, library, options, name, grid, block, arguments):
        self.queue(name)
        x, y = (*grid, 1)[:2]
        assert len(block) == 1 and f"-DBLOCK={block[0]}" in options and x >= 1 and 1 <= y <= 65535
        # Like CuPy, this passes a bare pointer, a Python int as 64 bits and a Python float as a double.
        values = [np.array(a.data.ptr, np.uintp) if isinstance(a, Array) else np.array(a) for a in arguments]
        codes = "".join("P" if isinstance(a, Array) else np.array(a).dtype.char for a in arguments)
        function = getattr(library, f"launch_{name}")
        function.restype = ctypes.c_char_p
        fault = function(x, y, codes.encode(), (ctypes.c_void_p * len(values))(*(v.ctypes.data for v in values)))
        assert fault is None, f"{name}({codes}): {fault.decode()}"
        for pool in self.pools:
            pool.check_guards()
