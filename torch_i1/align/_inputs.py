"""Argument checks. They look at shapes and types, never at pixels, so none waits for the device."""

from __future__ import annotations

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import get_args

import torch
from torch import Tensor

from ..errors import ConfigError
from ._backends import BackendName

_IMAGE_DTYPES = (torch.uint8, torch.bool, torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ConfigError(f"{name} must be True or False, not {value!r}.")


def check_integer(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def check_share(name: str, value: object) -> None:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not 0 <= number <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, not {value!r}.")


def check_common(near_weight: object, motion_penalty: object, backend: object, work_bytes: object) -> None:
    check_share("near_weight", near_weight)
    check_share("motion_penalty", motion_penalty)
    check_choice("backend", backend, get_args(BackendName))
    check_integer("work_bytes", work_bytes, 1)


def check_method(method: object, max_shift: object, step: object) -> None:
    check_choice("method", method, ("phase", "lines"))
    check_integer("max_shift", max_shift, 0)
    if check_integer("step", step, 1) != 1 and method == "phase":
        raise ConfigError(f'step={step} needs method="lines": the phase search reads every pixel.')


def check_batch(name: str, images: object) -> Tensor:
    """A (B, C, H, W) view of (B, C, H, W) or (B, H, W) images."""
    if not isinstance(images, Tensor):
        raise ConfigError(f"{name} must be a torch.Tensor, not {type(images).__name__}.")
    if images.ndim not in (3, 4) or 0 in images.shape[1:]:
        raise ConfigError(
            f"{name} must be (B, C, H, W) or (B, H, W) with at least one pixel, not {tuple(images.shape)}. "
            f"One image is a batch of one: {name}[None]."
        )
    return images if images.ndim == 4 else images[:, None]


def check_images(name: str, images: object) -> Tensor:
    """``check_batch`` for images that a search reads."""
    batch = check_batch(name, images)
    if batch.shape[1] not in (1, 3):
        raise ConfigError(
            f"{name} must have 1 or 3 channels, before its height and width, but it has {batch.shape[1]} "
            f"of {batch.shape[2]} x {batch.shape[3]}. Drop alpha, and permute channels-last images."
        )
    if batch.dtype not in _IMAGE_DTYPES:
        raise ConfigError(f"{name} must be uint8, bool or float, not {batch.dtype}. Convert it with .float().")
    return batch.detach().resolve_neg()


def check_same_device(**tensors: Tensor) -> None:
    if len({tensor.device for tensor in tensors.values()}) > 1:
        places = " and ".join(f"{name} is on {tensor.device}" for name, tensor in tensors.items())
        raise ConfigError(f"{places}. Move them to one device.")
