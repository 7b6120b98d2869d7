"""The settings schema, its loader and the presets."""
