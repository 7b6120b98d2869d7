"""Adapters for Ray Core, Data, Train, Tune and Jobs."""
