"""A PyTorch data loader for i1-style text-to-image datasets."""
