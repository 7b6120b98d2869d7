"""Data echoing (Choi et al., 2019): take several steps on each face that the frozen layers encode.

A transformer's frozen blocks take nearly all of a step's time, and their output never changes.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from agefair_ray.modeling.network import AgeNetwork
from agefair_ray.modeling.training.data_loader import TrainingBatch

_MAX_BUFFER_BYTE_COUNT = 2**31


class TrainableLayers(nn.Module):
    """The part of a network that each training step runs, which returns the logits.

    Args:
        network: A network whose frozen parameters have `requires_grad=False`.
        is_echoed: Whether faces are used for several steps.

    Attributes:
        frozen_block_count: The number of blocks that `encode_faces` runs. It is 0 without echoing,
            and for a backbone other than timm's `VisionTransformer`.
    """

    def __init__(self, network: AgeNetwork, *, is_echoed: bool) -> None:
        super().__init__()
        self.network = network
        self.frozen_block_count = _count_frozen_blocks(network.backbone) if is_echoed else 0

    def encode_batches(
        self, batches: Iterable[TrainingBatch], thread_count: int
    ) -> Iterator[TrainingBatch]:
        """Apply `encode_faces` to each batch, in order.

        Args:
            batches: Batches on the network's device.
            thread_count: The number of batches to encode concurrently. On a CPU, one batch per
                thread is faster than all threads on each operation.

        Yields:
            Each batch, with its faces replaced.
        """

        def encode_batch(batch: TrainingBatch) -> TrainingBatch:
            return self.encode_faces(batch[0]), *batch[1:]

        if thread_count == 1 or not self.frozen_block_count:
            yield from map(encode_batch, batches)
            return
        original_thread_count = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(thread_count, initializer=_use_one_torch_thread) as executor:
                yield from executor.map(encode_batch, batches, buffersize=2 * thread_count)
        finally:  # `torch.set_num_threads` also sets the default for threads that start later
            torch.set_num_threads(original_thread_count)

    @torch.no_grad()
    def encode_faces(self, faces: torch.Tensor) -> torch.Tensor:
        """Convert uint8 faces to the input of `forward`: the frozen blocks' tokens, if any."""
        if not self.frozen_block_count:
            return faces
        backbone: Any = self.network.backbone
        with self.network.enable_autocast():
            (tokens,) = backbone.forward_intermediates(
                self.network.normalize_faces(faces),
                indices=[self.frozen_block_count - 1],
                return_prefix_tokens=True,
                stop_early=True,
                output_fmt="NLC",
                intermediates_only=True,
            )
        if backbone.num_prefix_tokens:  # timm returns the patch tokens and the prefix tokens apart
            tokens = torch.cat(tokens[::-1], dim=1)
        return torch.as_tensor(tokens, dtype=torch.bfloat16)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the logits of an output of `encode_faces`, of shape (faces, 101)."""
        if not self.frozen_block_count:
            return torch.as_tensor(self.network(inputs)[0])
        backbone: Any = self.network.backbone
        with self.network.enable_autocast():
            tokens = backbone.blocks[self.frozen_block_count :](inputs.float())
            embeddings = backbone.forward_head(backbone.norm(tokens))
        return torch.as_tensor(self.network.head(embeddings.float()))


def _use_one_torch_thread() -> None:
    torch.get_num_threads()  # a thread's first call resets its count to the process's default
    torch.set_num_threads(1)


def _count_frozen_blocks(backbone: nn.Module) -> int:
    if type(backbone) is not VisionTransformer:
        return 0
    # Layers are frozen from the input. The last block may drop tokens, so it is never counted.
    return sum(
        not any(parameter.requires_grad for parameter in block.parameters())
        for block in backbone.blocks[:-1]
    )


def echo_batches(batches: Iterable[TrainingBatch], echo_factor: int) -> Iterator[TrainingBatch]:
    """Yield each example `echo_factor` times, with a buffer of at most 2 GiB.

    When the buffer is full or `batches` ends, the buffered examples are repeated in new random
    orders, which torch's global generator determines.

    Args:
        batches: Batches of equal size.
        echo_factor: The number of times that each example is used.

    Yields:
        `echo_factor` times as many batches.

    Example:
        >>> batches = list(echo_batches([(torch.tensor([1, 2]),), (torch.tensor([3, 4]),)], 2))
        >>> sorted(torch.cat([values for (values,) in batches[2:]]).tolist())
        [1, 2, 3, 4]
    """
    buffer: list[TrainingBatch] = []
    for batch in batches:
        yield batch
        if echo_factor > 1:
            buffer.append(batch)
        if (len(buffer) + 1) * batch[0].nbytes > _MAX_BUFFER_BYTE_COUNT:
            yield from _reshuffle_batches(buffer, echo_factor - 1)
            buffer.clear()
    yield from _reshuffle_batches(buffer, echo_factor - 1)


def _reshuffle_batches(batches: list[TrainingBatch], pass_count: int) -> Iterator[TrainingBatch]:
    if not batches:
        return
    examples = [example for batch in batches for example in zip(*batch, strict=True)]
    for _ in range(pass_count):
        for indices in torch.randperm(len(examples)).view(len(batches), -1).tolist():
            yield tuple(map(torch.stack, zip(*(examples[index] for index in indices), strict=True)))
