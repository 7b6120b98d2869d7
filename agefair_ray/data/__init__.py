"""The manifest, and the operations that build, deduplicate and split it."""
