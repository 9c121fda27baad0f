"""Timings of each language and main feature, by interface and input size. See docs/timings.md."""
