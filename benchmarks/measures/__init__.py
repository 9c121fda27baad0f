"""The measurement procedures. Each takes a `Session` and records a measurement for every verified run."""
