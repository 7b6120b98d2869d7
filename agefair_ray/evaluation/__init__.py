"""Accuracy and fairness metrics, confidence intervals, the verdict and the gate."""
