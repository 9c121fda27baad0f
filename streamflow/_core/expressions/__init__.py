"""The expression evaluator and its standard functions."""
