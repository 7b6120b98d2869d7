"""Print a run's accuracy, gaps and coverage on each source, as a Markdown table.

python benchmarks/true_ages.py RUN_DIRECTORY
"""

import json
import sys
from pathlib import Path

import pandas as pd

import agefair_ray

PAPER_ETHNICITIES = ["white", "black", "asian"]
COLUMNS = [
    "Source",
    "Images",
    "MAE, and the baseline's",
    "Gender gap (chance), and the baseline's",
    "Ages 13-17 estimated 25 or over",
    "Coverage, and for minors",
]


def format_gap(attribute: dict | None) -> str:
    """Return a gap with its chance level, or a dash if there is none."""
    if not attribute or attribute["gap"] is None:
        return "-"
    return f"{attribute['gap']:.2f} ({attribute['gap_chance']:.2f})"


def format_row(source_name: str, source: dict) -> list[str]:
    """Return the cells of one entry of `test_by_source` or `external_tests`."""
    baseline, intervals = source["models"]["all_data"], source["intervals"]
    oldest_minors, minors = source["age_checks"]["oldest_minors_passed"], intervals["minors"]
    gaps = [format_gap(model["attributes"].get("gender")) for model in (source, baseline)]
    return [
        source_name,
        f"{intervals['n']:,}",
        f"{source['mae']:.2f}, {baseline['mae']:.2f}",
        ", ".join(gaps),
        f"{oldest_minors['share'] or 0:.1%} of {oldest_minors['n']}",
        f"{intervals['coverage']:.1%}, {minors['coverage'] or 0:.0%} of {minors['n']}",
    ]


def main(run_directory: Path) -> None:
    """Print the table, then UTKFace's gap between the paper's three ethnicities."""
    metrics = json.loads((run_directory / "metrics.json").read_text())
    sources = metrics["test_by_source"] | metrics["external_tests"]
    for cells in (
        COLUMNS,
        ["---"] * len(COLUMNS),
        *map(format_row, sources, sources.values(), strict=True),
    ):
        print(f"| {' | '.join(cells)} |")
    rows = pd.read_parquet(run_directory / "predictions.parquet")
    rows = rows[(rows["source"] == "UTKFace") & rows["ethnicity"].isin(PAPER_ETHNICITIES)]
    for model_name in metrics["models"]:
        table = rows[["age", "ethnicity"]].assign(predicted_age=rows[f"predicted_age_{model_name}"])
        gap = format_gap(agefair_ray.audit(table)["attributes"]["ethnicity"])
        print(f"{model_name}: the gap of White, Black and Asian on UTKFace is {gap}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
