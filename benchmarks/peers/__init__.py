"""The job implementations for the peer systems. Each runs in a separate environment, without streamflow."""
