"""Chooses a runtime for a model, and opens it."""
