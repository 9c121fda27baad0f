"""The runtime: the code that performs I/O and reads clocks on behalf of the deterministic engine.

Three loops execute shards. ``worker`` runs them on a log in real time, ``file_run`` on a file in event time,
and ``driver`` in memory in virtual time. All three use the same steps:

- ``recovery`` restores a shard from its last checkpoint and replays the journal.
- ``upgrades`` activates the app's version.
- ``open_requests`` resolves the activity calls that a crash interrupted.
- ``commit_pipeline`` commits a batch.

To understand the worker, read ``shard_state``, ``shard_task`` and ``running_shard`` in that order.
"""
