"""What runs in a contender's process. It needs only NumPy and psutil, which every environment has."""
