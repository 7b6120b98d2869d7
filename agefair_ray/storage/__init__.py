"""File systems, tables, paths, the stage cache and the lease."""
