"""The virtual machine that executes compiled flows."""
