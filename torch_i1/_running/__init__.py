"""What I1Dataset and I1Loader need to run a chain of pipes: in passes, across processes, and to a clean end."""
