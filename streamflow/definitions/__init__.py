"""Loads an app's definition files, parses them with source locations, and validates their fields."""
