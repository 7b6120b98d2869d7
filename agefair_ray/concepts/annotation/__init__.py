"""Annotation sheets, and the aggregation of responses."""
