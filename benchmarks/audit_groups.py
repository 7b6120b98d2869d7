"""How an audit's CPU time grows with the number of groups.

python benchmarks/audit_groups.py
"""

import time

import numpy as np
from simulators.predictions import simulate_fair_predictions

import agefair_ray

ROW_COUNT = 20_000

if __name__ == "__main__":
    rows = simulate_fair_predictions(ROW_COUNT)[["age", "predicted_age"]]
    agefair_ray.audit(rows[:100])  # excludes the imports from the timings
    for bias_years in (0, 10):
        for group_count in (5, 20, 50):
            groups = np.random.default_rng(1).integers(group_count, size=ROW_COUNT)
            predictions = rows["predicted_age"] + bias_years * groups / group_count
            table = rows.assign(
                predicted_age=predictions, region=[f"r{group_index}" for group_index in groups]
            )
            start_time = time.process_time()
            result = agefair_ray.audit(table, groups=["region"])
            seconds = time.process_time() - start_time
            difference_count = len(result["attributes"]["region"]["differences"])
            print(
                f"Bias up to {bias_years} years, {group_count} groups: {seconds:.2f} CPU seconds, "
                f"{difference_count:,} differences",
                flush=True,
            )
