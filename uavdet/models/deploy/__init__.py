"""Turns a trained network into the graph that is served."""
