"""The TFRecord format: framing, compression, Examples, the offset index and the writer. No torch."""
