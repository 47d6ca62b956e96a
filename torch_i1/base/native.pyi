def has_vpclmulqdq_without_gfni() -> bool:
    """Whether the processor has AVX2 and the carry-less multiplication of whole vectors, but not GFNI."""
