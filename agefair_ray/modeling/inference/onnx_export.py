"""Export a saved model as a standalone ONNX file, with its preprocessing in the metadata."""

import contextlib
import io
import logging
import warnings

import numpy as np
import torch

from agefair_ray.data.faces.alignment import (
    JPEG_QUALITY,
    compute_target_landmarks,
    get_jpeg_reduction,
    resize_center_crop,
)
from agefair_ray.data.synthetic import generate_synthetic_face
from agefair_ray.errors import UserError
from agefair_ray.log import override_log_level
from agefair_ray.modeling.inference.onnx_parity import find_parity_error
from agefair_ray.modeling.inference.saved_model import ModelDescription, SavedModel
from agefair_ray.modeling.network import AgeNetwork, load_age_network
from agefair_ray.modeling.readout import decode_age

_AGE_TOLERANCE_YEARS = 0.05


class _AgeOutputModule(torch.nn.Module):
    """The network with its flip averaging and its readout."""

    def __init__(self, network: AgeNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, faces: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the ages and probabilities of a uint8 batch."""
        probabilities = self.network.predict_probabilities(faces.float())
        return decode_age(probabilities, self.network.spec.readout), probabilities


def export_onnx(model: SavedModel) -> bytes:
    """Export a model in float32, and check the result against torch.

    Args:
        model: The model to export.

    Returns:
        The ONNX file's content. Its input is `faces`, and its outputs `age` and `probabilities`.

    Raises:
        UserError: The file fails the parity check, whose tolerance is 0.05 years.
    """
    spec = model.description.network
    module = _AgeOutputModule(load_age_network(spec, model.weights.safetensors_bytes)).eval()
    rng = np.random.default_rng(0)
    synthetic_faces = [
        generate_synthetic_face(age, "female", "amber", rng) for age in (5, 25, 45, 65, 80)
    ]
    faces = np.stack([resize_center_crop(face, spec.input_size) for face in synthetic_faces])
    with (
        override_log_level(logging.ERROR, "torch.onnx", "onnxscript"),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        program = torch.onnx.export(
            module,
            (torch.from_numpy(faces)[:2],),
            input_names=["faces"],
            output_names=["age", "probabilities"],
            dynamic_shapes=({0: "batch"},),
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # contains stack traces with local paths
    program.model.metadata_props.update(
        preprocessing=describe_preprocessing(model.description),
        model=model.description.model_dump_json(),
    )
    content: bytes = program.model_proto.SerializeToString()

    parity_error = find_parity_error(
        content, module, faces, ["age"], absolute_tolerance=_AGE_TOLERANCE_YEARS
    )
    if parity_error:
        raise UserError(
            f"The ONNX export of {spec.backbone} failed its parity check: {parity_error}. "
            "Train with another backbone."
        )
    return content


def describe_preprocessing(description: ModelDescription) -> str:
    """Describe the steps that convert a photo to the input that a model was trained on.

    Args:
        description: The content of the model's `model.json`.

    Returns:
        One paragraph, which is stored under the metadata key `preprocessing`.
    """
    size, input_size = description.network.alignment.size, description.network.input_size
    reduction = get_jpeg_reduction(size, input_size)
    reduction_text = (
        f" at 1/{reduction} scale (IMREAD_REDUCED_COLOR_{reduction})" if reduction > 1 else ""
    )
    interpolation = "INTER_AREA" if size >= input_size else "INTER_LINEAR"
    return (
        f"{_describe_cropping(description)} Encode the square as a JPEG of quality "
        f"{JPEG_QUALITY} with 4:2:0 chroma subsampling, and decode it{reduction_text}; "
        "the model was trained on such JPEGs. "
        f"Resize that to {input_size} px with {interpolation}. The constants are OpenCV's. The "
        f"input `faces` is batch x {input_size} x {input_size} x 3, uint8 RGB; the graph "
        "normalizes it. The outputs are `age` in years, and the uncalibrated `probabilities` of "
        f"ages 0 to 100. Do not use them for faces under {description.min_face_size} px "
        "in the photo."
    )


def _describe_cropping(description: ModelDescription) -> str:
    size, margin = description.network.alignment.size, description.network.alignment.margin
    halving_step = (
        "While the scale to apply is 0.6 or less, first drop an odd last row or column and "
        "halve the image with INTER_AREA."
    )
    if description.detector is None:
        crop_size = description.network.alignment.input_crop_size
        padding_step = f" Then pad it evenly to {size} px with BORDER_REPLICATE."
        return (
            "Take a crop that is framed like the training images. Resize its central square to "
            f"{crop_size} px, with INTER_AREA to shrink or INTER_LINEAR to enlarge. {halving_step}"
            f"{padding_step if crop_size < size else ''}"
        )
    landmark_text = ", ".join(
        f"({landmark.real:.3f}, {landmark.imag:.3f})"
        for landmark in compute_target_landmarks(size, margin)
    )
    return (
        f"Turn the photo upright, and find five landmarks with the {description.detector} "
        "detector: the eyes, the nose and the corners of the mouth, the image's left first. "
        f"Rotate, scale and shift the photo so that they fit {landmark_text} (x, y) by least "
        f"squares, in a square of {size} px, with INTER_LINEAR and BORDER_REPLICATE. {halving_step}"
    )
