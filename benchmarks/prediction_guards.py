"""Measure the effect of small faces and of rotated photos on a model's predictions.

python benchmarks/prediction_guards.py MODEL FGNET_DIRECTORY
"""

import io
import sys

import pandas as pd
from PIL import Image

import agefair_ray

FACE_SIZES = (64, 56, 48, 42, 31, 21)
CHALLENGE_AGE = 25
ROTATED_PHOTO_COUNT = 165


def predict_largest_faces(model: agefair_ray.AgeModel, photos: list) -> pd.DataFrame:
    """Return the prediction for the largest face in each photo."""
    return model.predict(photos).drop_duplicates("path").reset_index(drop=True)


def downscale_photo(path: str, scale: float) -> bytes:
    """Return the photo at `path`, resized by `scale`, as JPEG."""
    image, buffer = Image.open(path).convert("RGB"), io.BytesIO()
    size = (round(image.width * scale), round(image.height * scale))
    image.resize(size, Image.Resampling.LANCZOS).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def report_small_faces(model: agefair_ray.AgeModel, photos: pd.DataFrame) -> None:
    """Print the errors by face size for ages 3 to 13, with `min_face_size` disabled."""
    children = photos[photos["age"].between(3, 13)].dropna(subset="face_size").reset_index()
    description = model.description
    model.description = description.model_copy(update={"min_face_size": 0})
    for size in (None, *FACE_SIZES):
        rows = children
        if size:
            scales = size / children["face_size"]
            contents = list(map(downscale_photo, children["path"], scales, strict=True))
            rows = predict_largest_faces(model, contents)
        estimates = rows["predicted_age"]
        meets_minimum_size = rows["face_size"] >= description.min_face_size
        print(
            f"{size or 'Full'} px: {estimates.count()} faces, "
            f"MAE {(estimates - children['age']).abs().mean():.1f}, "
            f"{(estimates >= CHALLENGE_AGE).sum()} estimated {CHALLENGE_AGE} or over, "
            f"{meets_minimum_size.sum()} at or over the minimum of {description.min_face_size} px"
        )
    model.description = description


def report_rotations(model: agefair_ray.AgeModel, photos: pd.DataFrame) -> None:
    """Print how much each rotation changes the predictions."""
    sample = photos.sample(ROTATED_PHOTO_COUNT, random_state=0).reset_index()
    for degrees in (90, 180, 270):
        images = [Image.open(path).rotate(degrees, expand=True) for path in sample["path"]]
        estimates = predict_largest_faces(model, images)["predicted_age"]
        changes = (estimates - sample["predicted_age"]).abs()
        print(
            f"{degrees} degrees: {estimates.count()} of {len(sample)} predicted, "
            f"{(changes > 2).sum()} changed by over 2 years, mean change {changes.mean():.2f}"
        )


def main(model_directory: str, fgnet_directory: str) -> None:
    """Print both reports for FG-NET."""
    model, labels = agefair_ray.AgeModel(model_directory), agefair_ray.scan(fgnet_directory)
    photos = predict_largest_faces(model, labels["path"].tolist()).assign(age=labels["age"])
    report_small_faces(model, photos)
    report_rotations(model, photos)


if __name__ == "__main__":
    main(*sys.argv[1:])
