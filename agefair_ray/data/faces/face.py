"""The bounding box, landmarks and score of one detected face."""

from dataclasses import dataclass

import numpy as np

from agefair_ray.data.faces.alignment import fit_similarity_transform


@dataclass(frozen=True)
class DetectedFace:
    """One detection, in pixel coordinates of the image after its EXIF orientation is applied.

    Attributes:
        box: Left, top, right and bottom.
        landmarks: A 5 x 2 array: the eyes, the nose and the corners of the mouth.
        score: The detector's confidence, from 0 to 1.

    Example:
        >>> face = DetectedFace(np.array([0, 0, 40, 90]), np.zeros((5, 2)), 0.9)
        >>> face.box_size, face.transform_coordinates((10, 0), 2).box.tolist()
        (60.0, [20, 0, 100, 180])
    """

    box: np.ndarray
    landmarks: np.ndarray
    score: float

    @property
    def box_size(self) -> float:
        """The geometric mean of the box's width and height."""
        return float(np.sqrt(np.prod(self.box[2:] - self.box[:2])))

    @property
    def roll_degrees(self) -> float:
        """The rotation that makes the face upright."""
        return float(np.angle(fit_similarity_transform(self.landmarks, 1, 0)[0], deg=True))

    def transform_coordinates(self, shift: tuple[int, int], scale: float) -> DetectedFace:
        """Map the face to another coordinate system.

        Args:
            shift: The `(x, y)` offset, which is added first.
            scale: The factor, which is applied second.

        Returns:
            A face with the transformed box and landmarks.
        """
        box, landmarks = self.box + np.tile(shift, 2), self.landmarks + shift
        return DetectedFace(box * scale, landmarks * scale, self.score)

    def has_overlap(self, other: DetectedFace) -> bool:
        """Return whether the box of this face or of `other` contains the other's center."""
        return self._contains_center_of(other) or other._contains_center_of(self)

    def _contains_center_of(self, other: DetectedFace) -> bool:
        center = (other.box[:2] + other.box[2:]) / 2
        return bool(np.all((self.box[:2] <= center) & (center <= self.box[2:])))
