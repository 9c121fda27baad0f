"""A deterministic simulation: real workers on an in-memory log with injected faults, driven by one random seed."""
