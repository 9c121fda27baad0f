"""Compiles an app's sources to a version, and a version's program to the form that the engine executes."""
