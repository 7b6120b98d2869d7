"""The verdicts that simulated predictors get from decade labels.

python benchmarks/audit_bands.py [TRIALS]
"""

import contextlib
import io
import sys
from collections import Counter

from simulators.predictions import (
    add_bias,
    convert_to_bands,
    make_fair_rows,
    shift_age_distribution,
)

import agefair_ray

ROW_COUNT, NOISE_YEARS = 5000, 5.0
# In years: the groups' age difference within each band, the bias of all rows, and the additional
# bias for women.
SCENARIOS = [(0, 0, 0), (4, 0, 0), (9, 0, 0), (4, 5, 0), (9, 5, 0), (0, 0, 4), (0, 0, 7)]


def simulate_verdict(mix_years: int, common_bias: int, group_bias: int, seed: int) -> str:
    """Return the verdict for one simulated predictor, audited on decade labels."""
    rows = shift_age_distribution(make_fair_rows(ROW_COUNT, seed, NOISE_YEARS), mix_years, seed)
    rows = add_bias(add_bias(rows, True, common_bias), rows["gender"] == "female", group_bias)
    with contextlib.redirect_stderr(io.StringIO()):
        result = agefair_ray.audit(convert_to_bands(rows), overrides=["evaluation.resamples=100"])
    return result["verdict"]["status"]


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for scenario in SCENARIOS:
        verdicts = Counter(simulate_verdict(*scenario, seed) for seed in range(trial_count))
        print(
            "Age mix {}, common bias {}, group bias {}:".format(*scenario),
            dict(verdicts),
            flush=True,
        )
