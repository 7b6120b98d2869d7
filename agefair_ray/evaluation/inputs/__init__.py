"""Readers of the predictions and labels that an audit evaluates."""
