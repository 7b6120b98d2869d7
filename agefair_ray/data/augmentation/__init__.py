"""Augmentation recipes: sampling, rendering and selection."""
