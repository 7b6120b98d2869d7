"""Parsing and normalization of age labels, group labels and column names."""
