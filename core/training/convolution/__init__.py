"""Runs a model's convolutions by equal, faster operations."""
