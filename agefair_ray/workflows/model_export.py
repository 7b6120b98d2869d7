"""The workflow of `agefair export`: write a saved model as one ONNX file."""

from agefair_ray.modeling.inference.onnx_export import describe_preprocessing, export_onnx
from agefair_ray.modeling.inference.saved_model import SavedModel, list_model_files
from agefair_ray.storage import filesystem
from agefair_ray.storage.output_checks import check_output_outside_inputs


def export_model(model_path: filesystem.PathOrUri, output_path: filesystem.PathOrUri) -> str:
    """Write the model at `model_path` to `output_path`, and return its input's description."""
    model_uri = filesystem.resolve_uri(model_path)
    model = SavedModel.from_directory(model_uri)
    check_output_outside_inputs(output_path, list_model_files(model_uri))
    filesystem.write_bytes(filesystem.resolve_uri(output_path), export_onnx(model))
    return describe_preprocessing(model.description)
