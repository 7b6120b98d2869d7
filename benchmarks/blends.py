"""Generate many distinct faces, each a blend of three UTKFace crops of similar age.

python benchmarks/blends.py UTKFACE OUT COUNT

Writes OUT/COUNT.csv, and a second table for the first 10% of the images.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

import agefair_ray
from agefair_ray.data.manifest import select_valid_rows

FACE_SIZE, NEIGHBOR_COUNT, IMAGES_PER_DIRECTORY = 112, 300, 1000


def main(source_directory: Path, output_directory: Path, image_count: int) -> None:
    """Write `image_count` blended images and their label tables."""
    cv2.setNumThreads(1)
    rows = select_valid_rows(agefair_ray.scan(source_directory)).sort_values(
        "age", ignore_index=True
    )
    faces = [
        cv2.resize(cv2.imread(path), (FACE_SIZE, FACE_SIZE), interpolation=cv2.INTER_AREA)
        for path in rows["path"]
    ]
    rng = np.random.default_rng(0)
    base_indices = rng.integers(len(rows), size=image_count)
    window_starts = np.clip(base_indices - NEIGHBOR_COUNT, 0, len(rows) - 2 * NEIGHBOR_COUNT)
    neighbor_indices = window_starts[:, None] + rng.integers(
        2 * NEIGHBOR_COUNT, size=(image_count, 2)
    )
    paths = [f"{index // IMAGES_PER_DIRECTORY:04d}/{index:06d}.jpg" for index in range(image_count)]
    for path, base_index, (mirrored_index, overlay_index) in zip(
        paths, base_indices, neighbor_indices, strict=True
    ):
        pair = cv2.addWeighted(faces[base_index], 0.5, cv2.flip(faces[mirrored_index], 1), 0.5, 0)
        blend = cv2.addWeighted(pair, 2 / 3, faces[overlay_index], 1 / 3, rng.uniform(-20, 20))
        (output_directory / path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(output_directory / path), blend, [cv2.IMWRITE_JPEG_QUALITY, 85])
    table = rows.loc[base_indices, ["age", "gender", "ethnicity"]].assign(path=paths)
    for row_count in (image_count // 10, image_count):
        table[:row_count].to_csv(output_directory / f"{row_count}.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
