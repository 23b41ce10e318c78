"""Finds, describes, caches and compares model files."""
