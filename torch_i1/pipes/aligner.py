"""The pipe that puts image pairs in register."""

from dataclasses import replace

from torch import Tensor
from torchdata.nodes import BaseNode

from torch_i1.align import Align, align_batch
from torch_i1.errors import ConfigError
from torch_i1.pipes._base import MapPipe
from torch_i1.pipes._spans import Columns


class Aligner(MapPipe[Columns]):
    """Moves each batch's targets onto their guides, on the device that holds them.

    It adds ``shift``, ``align_score``, ``align_gap`` and ``valid``. Put it after ``ToDevice``, in the
    training process: it queues its work on the stream of whoever asks for the batch.
    """

    def __init__(self, node: BaseNode[Columns], align: Align) -> None:
        super().__init__(node)
        if not isinstance(align, Align):
            raise ConfigError(f"align must be an Align, such as Align(target='edited'), not {align!r:.80}.")
        self._align = align

    def process(self, chunk: Columns) -> Columns:
        aligned = align_batch(chunk, self._align)
        guide, device = self._align.guide, aligned["shift"].device
        if isinstance(guide, Tensor) and guide.device != device:
            # Copying a fixed guide from the host waits for the device, so later batches must not.
            self._align = replace(self._align, guide=guide.to(device))
        return aligned
