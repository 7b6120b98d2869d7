"""The training loop, its loss and optimizer, and the fairness corrections."""
