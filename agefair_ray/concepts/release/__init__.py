"""Balanced releases that do not reveal the balanced attribute."""
