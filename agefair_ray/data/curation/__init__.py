"""Selection of balanced training sets."""
