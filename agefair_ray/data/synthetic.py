"""Synthetic face images for the demo, whose appearance depends on age, gender and group."""

import cv2
import numpy as np
import pandas as pd

from agefair_ray.data.faces.alignment import encode_face
from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import list_data_files
from agefair_ray.storage.tables import serialize_table

_IMAGE_SIZE = 128
# Fictitious groups of unequal size, so that curation has an imbalance to correct.
_SKIN_COLORS = {"amber": (235, 185, 120), "teal": (110, 190, 180), "violet": (170, 130, 200)}
_GROUP_FRACTIONS = (0.55, 0.28, 0.17)
_PUPIL_COLOR = (40, 30, 30)


def write_synthetic_dataset(directory: str, image_count: int = 1500) -> str:
    """Write a deterministic synthetic dataset and its label table, skipping existing images.

    Args:
        directory: The output directory's path or URI.
        image_count: The number of images.

    Returns:
        The path of `labels.csv`.

    Raises:
        UserError: `directory` is not empty, and does not contain this dataset's label table.
    """
    table_path = filesystem.join_path(directory, "labels.csv")
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "path": [f"{index:04d}.jpg" for index in range(image_count)],
            "age": rng.triangular(2, 26, 80, image_count).astype(int),
            "gender": rng.choice(["female", "male"], image_count, p=[0.4, 0.6]),
            "ethnicity": rng.choice(list(_SKIN_COLORS), image_count, p=_GROUP_FRACTIONS),
        }
    )
    table_content = serialize_table(rows, table_path)
    existing_files = set(list_data_files(directory))
    # The table is written first, so it identifies the directory even after an interruption.
    expected_hash = filesystem.compute_content_hash(table_content)
    if existing_files and filesystem.compute_file_hash(table_path) != expected_hash:
        raise UserError(
            f"{directory} contains files that are not the demo's images, and the demo would "
            "overwrite them. Choose another --out."
        )
    filesystem.write_bytes(table_path, table_content)
    files = [filesystem.join_path(directory, path) for path in rows["path"]]
    if not existing_files.issuperset(files):
        for file, (_, age, gender, group) in zip(files, rows.itertuples(index=False), strict=True):
            image = generate_synthetic_face(age, gender, group, rng)
            if file not in existing_files:
                filesystem.write_bytes(file, encode_face(image))
    return table_path


def generate_synthetic_face(
    age: float, gender: str, group: str, rng: np.random.Generator
) -> np.ndarray:
    """Draw a face. With age, its hair lightens, its eyes shrink, and it gains height and wrinkles.

    Args:
        age: The age in years. The appearance stops changing at 80.
        gender: `female` for long hair; any other value for short hair.
        group: The skin color: `amber`, `teal` or `violet`.
        rng: The source of the background and of all variation.

    Returns:
        An RGB uint8 image.

    Example:
        >>> generate_synthetic_face(30, "female", "teal", np.random.default_rng(0)).shape
        (128, 128, 3)
    """
    age_fraction = float(np.clip(age + rng.normal(0, 2), 0, 80)) / 80
    background_noise = rng.integers(40, 216, (9, 9, 3)).astype(np.uint8)
    image = cv2.resize(background_noise, (_IMAGE_SIZE, _IMAGE_SIZE), interpolation=cv2.INTER_CUBIC)
    center_x, center_y = _IMAGE_SIZE / 2 + rng.uniform(-5, 5, 2)
    radius_x, radius_y = rng.uniform(38, 46), 42 + 14 * age_fraction
    skin_color = np.array(_SKIN_COLORS[group]) + rng.normal(0, 10, 3)
    hair_color = np.full(3, 30 + 215 * age_fraction) + rng.normal(0, 5, 3)

    def draw_ellipse(
        dx: float, dy: float, rx: float, ry: float, color: object, thickness: int = cv2.FILLED
    ) -> None:
        """Draw a filled ellipse, or its lower arc if `thickness` is set, at 1/16 px precision."""
        center = (round(16 * (center_x + dx)), round(16 * (center_y + dy)))
        axes = (round(16 * rx), round(16 * ry))
        start_angle, end_angle = (0, 360) if thickness == cv2.FILLED else (20, 160)
        color_values = np.asarray(color, float).tolist()
        cv2.ellipse(
            image, center, axes, 0, start_angle, end_angle, color_values, thickness, cv2.LINE_AA, 4
        )

    if gender == "female":
        draw_ellipse(0, -2, radius_x + 12, radius_y + 6, hair_color)
    else:
        draw_ellipse(0, -18, radius_x + 4, radius_y, hair_color)
    draw_ellipse(0, 6, radius_x, radius_y - 4, skin_color)
    eye_offset_x, eye_radius = rng.uniform(16, 22), 9 - 4.5 * age_fraction
    for direction in (-1, 1):
        draw_ellipse(direction * eye_offset_x, -6, eye_radius + 2, eye_radius, (250, 250, 250))
        draw_ellipse(direction * eye_offset_x, -6, eye_radius / 2, eye_radius / 2, _PUPIL_COLOR)
    draw_ellipse(0, 10, 5, 4, 0.6 * skin_color, 2)
    draw_ellipse(0, 22, rng.uniform(10, 20), rng.uniform(3, 11), (150, 40, 50), 2)
    for wrinkle_index in range(round(4 * age_fraction)):
        draw_ellipse(0, -21 - 5 * wrinkle_index, 22, 3, skin_color * (0.9 - 0.5 * age_fraction), 1)
    rotation_matrix = cv2.getRotationMatrix2D((center_x, center_y), rng.uniform(-10, 10), 1)
    return cv2.warpAffine(
        image, rotation_matrix, (_IMAGE_SIZE, _IMAGE_SIZE), borderMode=cv2.BORDER_REFLECT
    )
