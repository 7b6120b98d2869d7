"""Readers of concept lists and image lists."""
