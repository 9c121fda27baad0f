"""The benchmark jobs. Each job generates seeded input and computes the expected output in pure Python."""
