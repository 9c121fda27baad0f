"""Seeded fuzzing of the parsers and Cython modules. Invalid input must be rejected without a crash or hang."""
