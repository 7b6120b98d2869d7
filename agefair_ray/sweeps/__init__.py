"""The parts of a sweep that need no Ray: its settings, plan, trial order and result tables."""
