"""Shares the detector and memory among clients and sources."""
