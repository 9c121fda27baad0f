"""Metrics, health checks, logging and tracing. Only tracing runs Python code for individual events."""
