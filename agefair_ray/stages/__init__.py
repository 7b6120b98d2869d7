"""The pipeline's steps, one step or one pair of related steps per module. Most are cached."""
