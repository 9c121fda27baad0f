"""Byte buffers, the record layout and CPython internals: the lowest layer of the engine."""
