"""Synthetic face datasets with different group distributions."""

import numpy as np
import pandas as pd

from agefair_ray.data.faces.alignment import encode_face
from agefair_ray.data.synthetic import generate_synthetic_face


def write_synthetic_datasets(output_directory, image_counts):
    """Write one tinted dataset with the paper's three groups per name, and return the paths."""
    skin_tones = {"white": "amber", "black": "teal", "asian": "violet"}
    for dataset_index, (dataset_name, image_count) in enumerate(image_counts.items()):
        rng = np.random.default_rng([dataset_index, *dataset_name.encode()])
        rows = pd.DataFrame(
            {
                "path": [f"{index}.jpg" for index in range(image_count)],
                "age": rng.integers(2, 14, image_count) * 5,
                "gender": rng.choice(["female", "male"], image_count),
                "ethnicity": rng.choice(
                    list(skin_tones), image_count, p=np.roll([0.5, 0.3, 0.2], dataset_index)
                ),
            }
        )
        (output_directory / dataset_name).mkdir(parents=True, exist_ok=True)
        for path, age, gender, group in rows.itertuples(index=False):
            face = generate_synthetic_face(age, gender, skin_tones[group], rng)
            face[..., dataset_index % 3] //= 2
            (output_directory / dataset_name / path).write_bytes(encode_face(face))
        rows.to_csv(output_directory / dataset_name / "labels.csv", index=False)
    return [str(output_directory / dataset_name) for dataset_name in image_counts]
