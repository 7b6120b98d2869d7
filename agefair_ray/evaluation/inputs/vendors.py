"""Read saved responses of AWS Rekognition's DetectFaces and Azure Face's Detect."""

from operator import itemgetter
from typing import Any

import pandas as pd

from agefair_ray.errors import UserError
from agefair_ray.storage import filesystem
from agefair_ray.storage.file_listing import list_data_files
from agefair_ray.storage.input_limits import parse_json
from agefair_ray.storage.tables import get_suffix, read_text


def is_vendor_response_path(location: str) -> bool:
    """Return whether `location` is a `.json` file or a directory, rather than a table."""
    return get_suffix(location) == ".json" or filesystem.is_directory(location)


def read_vendor_responses(location: str) -> pd.DataFrame:
    """Read the predicted age of the largest face in each response.

    Args:
        location: A directory of `IMAGE.json` files, or one JSON file that maps each image path to
            its response.

    Returns:
        The columns `path` and `predicted_age`. The age is null for an error response, or if no
        face was detected.

    Raises:
        UserError: A response is invalid JSON, has an unknown schema or has no image path, or no
            response has an age.
    """
    if filesystem.is_directory(location):
        response_paths = [path for path in list_data_files(location) if get_suffix(path) == ".json"]
        responses = {path[: -len(".json")]: _read_json(path) for path in response_paths}
    else:
        responses = _read_json(location)
    if not isinstance(responses, dict) or "FaceDetails" in responses:
        raise UserError(
            f"{location} does not say which image each response is for. Pass a directory with "
            "a file IMAGE.json for each image, or one object that maps images to responses."
        )
    ages_by_path = {}
    for image_path, response in responses.items():
        try:
            ages_by_path[image_path] = _get_largest_face_age(response)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
            raise UserError(
                f"{location}: the response for {image_path} is neither AWS's nor Azure's "
                f"({error!r})."
            ) from error
    if all(age is None for age in ages_by_path.values()):
        raise UserError(
            f"No response in {location} has an age. Ask AWS for the attribute AGE_RANGE or ALL, "
            "and Azure for returnFaceAttributes=age."
        )
    return pd.DataFrame({"path": list(ages_by_path), "predicted_age": list(ages_by_path.values())})


def _read_json(path: str) -> Any:
    try:
        return parse_json(path, read_text(path).strip() or "null")
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def _get_largest_face_age(response: Any) -> float | None:
    """Return the age of the largest face in an Azure (list) or AWS (object) response."""
    areas_and_ages = []
    if isinstance(response, list):
        for face in response:
            box = face["faceRectangle"]
            areas_and_ages.append(
                (box["width"] * box["height"], face.get("faceAttributes", {}).get("age"))
            )
    elif response:
        for face in response.get("FaceDetails", []):
            box, age_range = face.get("BoundingBox", {}), face.get("AgeRange")
            midpoint = (
                (float(age_range["Low"]) + float(age_range["High"])) / 2 if age_range else None
            )
            areas_and_ages.append((box.get("Width", 0) * box.get("Height", 0), midpoint))
    if not areas_and_ages:
        return None
    _, age = max(areas_and_ages, key=itemgetter(0))
    return None if age is None else float(age)
