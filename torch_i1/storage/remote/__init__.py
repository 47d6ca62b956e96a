"""The network. Nothing here is imported until a source is remote."""
