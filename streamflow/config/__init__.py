"""Loads and validates an app's settings and definition files."""
