"""Five-point face alignment, and the JPEG encoding of stored faces."""

import cv2
import numpy as np

from agefair_ray.config.schema import Alignment
from agefair_ray.data.faces.image_pyramid import ImagePyramid

# Eyes, nose and mouth corners in a unit square. This is UTKFace's framing, the tightest in
# common use, so that cropped and uncropped sources look alike at a margin of zero.
_TEMPLATE = np.array([0.303 + 0.293j, 0.697 + 0.293j, 0.5 + 0.518j, 0.336 + 0.693j, 0.664 + 0.693j])
_CENTER = 0.5 + 0.5j
JPEG_QUALITY = 92
_DECODE_FLAGS_BY_REDUCTION = {4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2, 1: 0}


def compute_target_landmarks(size: int, margin: float) -> np.ndarray:
    """Compute the template positions of the five landmarks in an aligned face.

    Args:
        size: Width and height of the aligned face, in pixels.
        margin: Context on each side, as a fraction of the tight crop.

    Returns:
        Five pixel coordinates, as complex numbers `x + iy`.

    Example:
        >>> complex(compute_target_landmarks(100, 0)[2].round(1))
        (50+51.8j)
    """
    return ((_TEMPLATE - _CENTER) / (1 + 2 * margin) + _CENTER) * size


def fit_similarity_transform(
    landmarks: np.ndarray, size: int, margin: float
) -> tuple[complex, complex]:
    """Fit the similarity transform that maps `landmarks` onto the template, by least squares.

    Args:
        landmarks: A 5 x 2 array of pixel coordinates.
        size: Width and height of the aligned face, in pixels.
        margin: Context on each side, as a fraction of the tight crop.

    Returns:
        The coefficients `(a, b)` of the transform `a * (x + iy) + b`.

    Example:
        >>> points = compute_target_landmarks(200, 0)
        >>> a, b = fit_similarity_transform(np.column_stack([points.real, points.imag]), 100, 0)
        >>> float(round(abs(a), 6))
        0.5
    """
    target = compute_target_landmarks(size, margin)
    source = landmarks[:, 0].astype(float) + 1j * landmarks[:, 1]
    centered_source = source - source.mean()
    # As complex numbers, a rotation with a scale is one multiplication.
    rotation_scale = np.vdot(centered_source, target - target.mean()) / np.vdot(
        centered_source, centered_source
    )
    return rotation_scale, target.mean() - rotation_scale * source.mean()


def align_face(
    pyramid: ImagePyramid, landmarks: np.ndarray, size: int, margin: float
) -> np.ndarray:
    """Rotate, scale and crop an image so that `landmarks` fit the template.

    Args:
        pyramid: The source image.
        landmarks: A 5 x 2 array of coordinates in the full-resolution image.
        size: Width and height of the result, in pixels.
        margin: Context on each side, as a fraction of the tight crop.

    Returns:
        The aligned face. Edge pixels are replicated where the crop exceeds the image.
    """
    rotation_scale, shift = fit_similarity_transform(landmarks, size, margin)
    image, reduction = pyramid.get_level_for_scale(abs(rotation_scale))
    # Account for the center of the first pixel of the reduced level.
    shift += rotation_scale * (reduction - 1) * _CENTER
    rotation_scale *= reduction
    matrix = np.array(
        [
            [rotation_scale.real, -rotation_scale.imag, shift.real],
            [rotation_scale.imag, rotation_scale.real, shift.imag],
        ]
    )
    return cv2.warpAffine(image, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE)


def resize_aligned_face(pyramid: ImagePyramid, alignment: Alignment) -> np.ndarray:
    """Resize an image that is already an aligned face.

    Args:
        pyramid: The source image.
        alignment: The size and margin of the result, and the margin of the image.

    Returns:
        The central square of the image, resized, and padded to `alignment.margin`.
    """
    size = alignment.input_crop_size
    face = resize_center_crop(pyramid.get_level_for_scale(size / pyramid.shorter_side)[0], size)
    return pad_margin(face, alignment.size)


def pad_margin(face: np.ndarray, size: int) -> np.ndarray:
    """Center the square `face` in one of `size` pixels, with edge pixels as in `align_face`.

    Example:
        >>> pad_margin(np.ones((4, 4, 3), np.uint8), 7).shape
        (7, 7, 3)
    """
    before = (size - len(face)) // 2
    after = size - len(face) - before
    return cv2.copyMakeBorder(face, before, after, before, after, cv2.BORDER_REPLICATE)


def crop_margin(face: np.ndarray, margin: float) -> np.ndarray:
    """Return the tight crop within an aligned `face` that has `margin`, as a view.

    Example:
        >>> crop_margin(np.ones((60, 60, 3), np.uint8), 0.25).shape
        (40, 40, 3)
    """
    border = round(len(face) * margin / (1 + 2 * margin))
    return face[border : len(face) - border, border : len(face) - border]


def resize_center_crop(image: np.ndarray, size: int) -> np.ndarray:
    """Crop the central square of `image`, and resize it.

    Args:
        image: An array whose first two axes are height and width.
        size: Width and height of the result, in pixels.

    Returns:
        The resized square. It is a view of `image` if it needs no resizing.

    Example:
        >>> resize_center_crop(np.zeros((60, 80, 3), np.uint8), 32).shape
        (32, 32, 3)
    """
    height, width = image.shape[:2]
    crop_size = min(height, width)
    top, left = (height - crop_size) // 2, (width - crop_size) // 2
    square = image[top : top + crop_size, left : left + crop_size]
    if crop_size == size:
        return square
    interpolation = cv2.INTER_AREA if crop_size > size else cv2.INTER_LINEAR
    return cv2.resize(square, (size, size), interpolation=interpolation)


def encode_face(face: np.ndarray) -> bytes:
    """Encode an aligned face for the face store.

    Args:
        face: A uint8 RGB array.

    Returns:
        A JPEG at `JPEG_QUALITY`.
    """
    bgr_face = cv2.cvtColor(face, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr_face, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


def get_jpeg_reduction(stored_size: int, size: int) -> int:
    """Return the factor by which the JPEG decoder downscales a stored face.

    Args:
        stored_size: Width and height of the stored face, in pixels.
        size: Width and height of the network's input, in pixels.

    Returns:
        The largest of 4, 2 and 1 that does not downscale below `size`.

    Example:
        >>> get_jpeg_reduction(224, 112)
        2
    """
    return next((factor for factor in (4, 2) if stored_size >= factor * size), 1)


def decode_face(jpeg: bytes, stored_size: int, size: int) -> np.ndarray:
    """Decode a stored face. Training and prediction both use this, so their inputs match.

    Args:
        jpeg: The result of `encode_face`.
        stored_size: Width and height of `jpeg`, in pixels.
        size: Width and height of the result, in pixels.

    Returns:
        A uint8 RGB array.

    Raises:
        OSError: If `jpeg` is corrupt.

    Example:
        >>> decode_face(encode_face(np.zeros((64, 64, 3), np.uint8)), 64, 32).shape
        (32, 32, 3)
    """
    flags = _DECODE_FLAGS_BY_REDUCTION[get_jpeg_reduction(stored_size, size)] | cv2.IMREAD_COLOR
    face = cv2.imdecode(np.frombuffer(jpeg, np.uint8), flags)
    if face is None:
        raise OSError("A stored face is corrupt. Delete the run's cache directory and run again.")
    return resize_center_crop(cv2.cvtColor(face, cv2.COLOR_BGR2RGB), size)


def reduce_resolution(jpeg: bytes, stored_size: int, source_size: int) -> bytes:
    """Simulate the stored face that a lower-resolution photo would have given.

    Args:
        jpeg: The result of `encode_face`.
        stored_size: Width and height of `jpeg` and of the result, in pixels.
        source_size: Width and height of the face in the simulated photo, in pixels.

    Returns:
        A JPEG that was downscaled, encoded and upscaled, or `jpeg` if `source_size` is no smaller.
    """
    if source_size >= stored_size:
        return jpeg
    small_jpeg = encode_face(decode_face(jpeg, stored_size, source_size))
    return encode_face(decode_face(small_jpeg, source_size, stored_size))
