"""Queries over an app's journal and state, and operator repairs.

No module of this package takes ownership of a shard or calls user code, so all are safe beside running workers.
"""
