"""Find and undo the shift between two images, on the device that holds them."""

from ._apply import apply_shift
from ._batch import Align, align_batch
from ._estimate import ShiftEstimate, estimate_shift
from ._resident import RegionJob, RegionShifts, ResidentAlignment

__all__ = [
    "Align",
    "RegionJob",
    "RegionShifts",
    "ResidentAlignment",
    "ShiftEstimate",
    "align_batch",
    "apply_shift",
    "estimate_shift",
]
