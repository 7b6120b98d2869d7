"""Time a full audit of a million rows against Fairlearn's bootstrap of per-group MAE alone.

python benchmarks/audit_speed.py
"""

import time

from fairlearn.metrics import MetricFrame
from simulators.predictions import simulate_fair_predictions
from sklearn.metrics import mean_absolute_error

import agefair_ray

ROW_COUNT, RESAMPLE_COUNT, BASELINE_RESAMPLE_COUNT = 1_000_000, 1000, 10

if __name__ == "__main__":
    rows = simulate_fair_predictions(ROW_COUNT).drop(columns="subject")
    start_time = time.perf_counter()
    agefair_ray.audit(rows, overrides=[f"evaluation.resamples={RESAMPLE_COUNT}"])
    audit_seconds = time.perf_counter() - start_time

    def time_baseline(resample_count: int) -> float:
        """Return the seconds that `MetricFrame` takes with `resample_count` resamples."""
        start_time = time.perf_counter()
        MetricFrame(
            metrics=mean_absolute_error,
            y_true=rows["age"],
            y_pred=rows["predicted_age"],
            sensitive_features=rows[["gender", "ethnicity"]],
            n_boot=resample_count,
            ci_quantiles=[0.025, 0.975],
        )
        return time.perf_counter() - start_time

    # Subtracting a short run excludes Fairlearn's setup time from the extrapolation.
    setup_seconds = time_baseline(2)
    baseline_seconds = (
        (time_baseline(2 + BASELINE_RESAMPLE_COUNT) - setup_seconds)
        / BASELINE_RESAMPLE_COUNT
        * RESAMPLE_COUNT
    )
    print(
        f"agefair: {audit_seconds:.1f} s. MetricFrame, scaled: {baseline_seconds:.0f} s. "
        f"Ratio: {baseline_seconds / audit_seconds:.0f}"
    )
