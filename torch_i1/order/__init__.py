"""Which record comes when, and the state that says how far a job has got. No I/O, no torch."""
