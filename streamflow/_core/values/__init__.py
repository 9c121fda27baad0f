"""The value model, and its JSON reader and writer."""
