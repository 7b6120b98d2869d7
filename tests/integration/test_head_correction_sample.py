"""The embedding sample that the head correction stage stores. Ray Data is mocked."""

from unittest.mock import MagicMock

import numpy as np
import pytest

from agefair_ray.stages import head_correction
from agefair_ray.storage.stage_cache import StageOutput


@pytest.mark.parametrize("stride", [1, 3, 20])
def test_stored_sample_applies_the_stride_across_batches(stride, tmp_path, monkeypatch):
    embeddings = np.arange(240, dtype=np.float32).reshape(120, 2)
    embedding_set, context = MagicMock(), MagicMock()
    embedding_set.sort_faces.return_value = range(len(embeddings))
    dataset = embedding_set.materialize.return_value
    dataset.iter_batches.return_value = np.split(embeddings, [7, 9, 50, 101])
    stage_output = StageOutput(str(tmp_path), "attempt")
    context.cache.run_stage = lambda kind, label, inputs, build_output: build_output(stage_output)
    monkeypatch.setattr(head_correction, "_MAX_SAMPLE_SIZE", len(embeddings) // stride)
    monkeypatch.setattr(head_correction, "get_embedding_matrix", np.asarray)
    for function_name in ("get_stage_settings", "compute_examples_hash"):
        monkeypatch.setattr(head_correction, function_name, MagicMock())

    head_correction.store_embedding_sample(context, embedding_set)

    actual = head_correction._read_embedding_sample(stage_output)
    np.testing.assert_array_equal(actual, embeddings[::stride])
