"""The age network, with its training, inference and out-of-distribution scoring."""
