"""Benchmarks that compare streamflow with other systems. docs/benchmarks.md describes the method."""
