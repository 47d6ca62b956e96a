"""The loaders that are timed, one a file. Each imports only what its own environment has."""
