"""torch_i1 beside tf.data, DALI, a DataLoader over Pillow and WebDataset. Run ``python -m benchmarks.peers``."""
