"""Ways to catch work that is on the wrong CUDA stream, or that waits for one."""

import contextlib

import torch

# About a quarter of a second, during which work that is on the wrong stream runs too early.
STALL_CYCLES = 500_000_000


@contextlib.contextmanager
def no_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
