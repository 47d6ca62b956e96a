"""Encoded images to cropped, converted pixels, bit for bit as Pillow gives them. Imports no torch.

One call of the extension in ``csrc/`` decodes many images without the GIL, in scratch memory that is kept between
calls. ``reference.py`` does the same in Pillow and NumPy, and is the fallback.

- ``png.c`` checks a file and joins its IDAT chunks. Every chunk's CRC, the zlib header, the Adler-32, the inflated size
  and every filter byte must be right, or else the file goes to Pillow.
- ``photo_inflater.h`` inflates, which is most of the time. A photograph's stream is nearly all literals of about five
  bits, so one lookup decodes up to three. ``lane_decoder.h`` decodes several stretches at once of a stream that
  ``lane_encoder.c`` wrote. ``inflater_*.c`` compile both for each instruction set.
- ``crc32.c`` calls ISA-L by its address inside the ``isal`` wheel, or through Python if that exports no symbols.
- ``wavefront.h`` unfilters a strip of rows at once, into three planes that stay in the cache.
- ``jpeg.c`` takes the place of those stages for a JPEG. Pillow decodes one that libjpeg-turbo warns of, and all of them
  where Pillow has another library or hides its symbols.
- ``filter.c`` and ``placer.c`` resize with Pillow's 22-bit fixed-point weights, and only what the crop needs.
- ``kernels_*.c`` convert, and write straight into the batch. ``backlog.h`` says when that waits for the next image.

Pillow's warnings are silenced in the decoding thread only, and none of its global settings is changed. Text and profile
chunks of any size are accepted, though Pillow alone refuses those over 1 MB.
"""

from torch_i1.image.decode import convert_into, decode_into, decode_rgb, decoder_name, image_size
from torch_i1.image.geometry import Placement, scaled_size

__all__ = ["Placement", "convert_into", "decode_into", "decode_rgb", "decoder_name", "image_size", "scaled_size"]
