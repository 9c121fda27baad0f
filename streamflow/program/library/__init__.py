"""Flows for state that is shared between keys, built from operations and available to every front end.

Each shared object (a record, account, alert or device) is owned by one key, and therefore by one shard. A run
sends a request to an atomic flow on that key and waits for the reply, so updates to one object are serialized
and applied exactly once. The entities are shard-wide, which lets a query scan them in order.

Each module provides ``build_*_ops`` functions, which return the operations of a step, and ``build_program``,
which returns the flows and entity kinds that those operations require. Flow ids, variable names, labels and
error messages in this package are stored in journals and state, so they must not change.
"""
