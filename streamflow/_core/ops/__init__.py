"""The implementations of the operations that flows are made of."""
