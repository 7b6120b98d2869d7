"""One reader per table file format."""
