"""The module has only C functions."""
