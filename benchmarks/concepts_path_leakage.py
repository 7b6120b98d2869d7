"""Measure how often `concepts balance` rejects neutral paths, and paths that leak the attribute.

python benchmarks/concepts_path_leakage.py
"""

from simulators.path_schemes import LEAKING_SCHEMES, NEUTRAL_SCHEMES, make_labeled_paths

from agefair_ray.concepts.release.leak_checks import check_path_leakage
from agefair_ray.errors import UserError

# The concept count, the images in each concept, and the seed count for neutral schemes.
SIZES = [(1, 20, 100), (1, 60, 100), (1, 200, 100), (20, 200, 25)]
LEAKING_SEED_COUNT = 5


def is_rejected(rows) -> bool:
    """Return whether `check_path_leakage` rejects `rows`."""
    try:
        check_path_leakage(rows["path"], rows["concept"], rows["gender"])
    except UserError:
        return True
    return False


def report_rejections(label, schemes, size, seed_count, categories=None) -> None:
    """Print the rejection count, and the schemes whose count is not the expected one."""
    rejection_counts = {
        scheme_name: sum(
            is_rejected(make_labeled_paths(scheme, *size, (index, seed), categories))
            for seed in range(seed_count)
        )
        for index, (scheme_name, scheme) in enumerate(schemes.items())
    }
    expected_count = seed_count if schemes is LEAKING_SCHEMES else 0
    unexpected_counts = {
        scheme_name: count
        for scheme_name, count in rejection_counts.items()
        if count != expected_count
    }
    total = f"{sum(rejection_counts.values())} of {seed_count * len(schemes)}"
    print(
        f"{size[0]} x {size[1]} images, {label}: {total} rejected {unexpected_counts or ''}",
        flush=True,
    )


if __name__ == "__main__":
    for *size, seed_count in SIZES:
        report_rejections("neutral", NEUTRAL_SCHEMES, size, seed_count)
        report_rejections("leaking", LEAKING_SCHEMES, size, LEAKING_SEED_COUNT)
    ages = ["child", "adult", "over 40", "over 65"]
    report_rejections("neutral, 4 categories", NEUTRAL_SCHEMES, (3, 100), 25, ages)
