"""The ONNX Runtime inference backend. On a CPU it loads and runs faster than torch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from agefair_ray.devices import create_single_threaded_session

DEPTHWISE_METADATA_KEY = "depthwise"
"""A key of the graph's metadata."""

_BATCH_SIZE = 8


class OnnxBackend:
    """An `InferenceBackend` that runs small batches concurrently on the CPU.

    Args:
        graph: The content of `graph.onnx`.
        thread_count: The number of concurrent batches.

    Attributes:
        has_depthwise_convolutions: Whether the graph's metadata has `DEPTHWISE_METADATA_KEY`.
    """

    def __init__(self, graph: bytes, thread_count: int = 1) -> None:
        self._session = create_single_threaded_session(graph)
        self._thread_count = thread_count
        self.has_depthwise_convolutions = (
            DEPTHWISE_METADATA_KEY in self._session.get_modelmeta().custom_metadata_map
        )

    def run_forward_pass(self, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run the graph.

        Args:
            faces: uint8 RGB pixels, of shape (faces, height, width, 3).

        Returns:
            The probabilities and the embeddings.
        """
        batches = np.split(faces, range(_BATCH_SIZE, len(faces), _BATCH_SIZE))
        # One executor per call: the threads of a persistent executor do not survive a fork.
        with ThreadPoolExecutor(self._thread_count) as executor:
            batch_outputs = executor.map(
                lambda batch: self._session.run(None, {"faces": batch}), batches
            )
            probabilities, embeddings = map(np.concatenate, zip(*batch_outputs, strict=True))
        return probabilities, embeddings

    def to_device(self, values: np.ndarray) -> np.ndarray:
        """Return `values` unchanged: this backend uses host memory."""
        return values

    def to_host(self, values: np.ndarray) -> np.ndarray:
        """Return `values` unchanged: this backend uses host memory."""
        return values
