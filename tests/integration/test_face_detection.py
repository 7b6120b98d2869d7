"""Both face detectors, with their real weights, on real photos."""

import numpy as np
import pytest
from PIL import Image

from agefair_ray.data.faces.alignment import align_face
from agefair_ray.data.faces.decoding import RejectedImageError, decode_image
from agefair_ray.data.faces.detection import FaceDetector, select_single_face
from agefair_ray.data.faces.detector_backends import load_detector_backend
from agefair_ray.data.faces.image_pyramid import ImagePyramid
from tests.helpers.images import compute_mean_difference, encode_image


@pytest.fixture(scope="module", params=["det_500m.onnx", "face_detection_yunet_2023mar.onnx"])
def detector(request, test_data_directory):
    return FaceDetector((test_data_directory / "models" / request.param).read_bytes())


@pytest.fixture(scope="module")
def portraits(test_data_directory):
    return [
        Image.open(image_file)
        for image_file in sorted(test_data_directory.glob("data/London/neutral_front/*"))[:6]
    ]


def compose_photo(size, *placements):
    canvas = Image.new("RGB", size, "lightgrey")
    for portrait, length, corner in placements:
        canvas.paste(portrait.resize((length, length)), corner)
    return decode_image(encode_image(canvas, "JPEG", quality=95))


@pytest.mark.parametrize("pattern", ["UTKFace/*", "FGNET/images/*", "London/neutral_front/*"])
def test_detector_finds_single_face_in_crops_and_portraits(detector, test_data_directory, pattern):
    files = sorted((test_data_directory / "data").glob(pattern))
    for image_file in files[:: max(1, len(files) // 30)]:
        image = decode_image(image_file.read_bytes())
        assert (
            select_single_face(detector.detect_faces(image), 0.5).box_size > image.shorter_side / 4
        )


def test_small_face_in_large_photo_has_precise_landmarks(detector, portraits):
    errors = []
    for portrait in portraits[:4]:
        (large_face,) = detector.detect_faces(ImagePyramid.from_array(np.asarray(portrait)))
        (small_face,) = detector.detect_faces(
            compose_photo((4000, 3000), (portrait, 250, (2900, 400)))
        )
        scaled_landmarks = (small_face.landmarks - (2900, 400)) * 1350 / 250
        errors.append(
            compute_mean_difference(scaled_landmarks, large_face.landmarks) / large_face.box_size
        )
    assert np.mean(errors) < 0.025


def test_scrfd_backend_matches_insightface(detector_file, portraits):
    import insightface

    faces = (
        (face, 100 + 30 * index, (210 * index, 50 * index))
        for index, face in enumerate(portraits[:3])
    )
    canvas = compose_photo((640, 320), *faces).get_level_for_scale(1)[0]
    reference_detector = insightface.model_zoo.get_model(
        str(detector_file), providers=["CPUExecutionProvider"]
    )
    boxes, landmarks = reference_detector.detect(canvas[..., ::-1], input_size=(640, 320))
    actual_faces = load_detector_backend(detector_file.read_bytes())(canvas)
    assert len(boxes) == 3
    np.testing.assert_allclose([face.box for face in actual_faces], boxes[:, :4], atol=0.01)
    np.testing.assert_allclose([face.landmarks for face in actual_faces], landmarks, atol=0.01)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_face_is_aligned_upright_or_not_detected(
    detector, test_data_directory, quarter_turns
):
    def align_largest_face(pixels):
        pyramid = ImagePyramid.from_array(np.ascontiguousarray(pixels))
        return [
            align_face(pyramid, face.landmarks, 32, 0)
            for face in detector.detect_faces(pyramid)[:1]
        ]

    distances = []
    for image_file in sorted(test_data_directory.glob("data/UTKFace/*"))[::1500]:
        pixels = np.asarray(Image.open(image_file).convert("RGB"))
        (expected,) = align_largest_face(pixels)
        for actual in align_largest_face(np.rot90(pixels, quarter_turns)):
            distances.append(compute_mean_difference(actual, expected))
    assert len(distances) >= 6
    assert max(distances) < 1


@pytest.mark.parametrize("degrees", [-40, 40])
def test_detector_reports_roll_of_tilted_face(detector, portraits, degrees):
    photo = portraits[0].reduce(4).rotate(degrees, fillcolor="white")
    (face,) = detector.detect_faces(ImagePyramid.from_array(np.asarray(photo)))
    assert 0 < face.roll_degrees / degrees < 1.5


def test_group_photo_is_rejected_with_all_faces_detected(detector, portraits):
    image = compose_photo(
        (3000, 2000), *((face, 400, (480 * index, 800)) for index, face in enumerate(portraits))
    )
    assert len(detector.detect_faces(image, include_small_faces=True)) == 6
    with pytest.raises(RejectedImageError, match="several_faces"):
        select_single_face(detector.detect_faces(image), 0.5)


def test_select_single_face_ignores_small_background_face(detector, portraits):
    image = compose_photo(
        (1700, 1350), (portraits[0], 1350, (0, 0)), (portraits[1], 200, (1450, 100))
    )
    assert select_single_face(detector.detect_faces(image), 0.5).box_size > 400
    assert len(detector.detect_faces(image, include_small_faces=True)) == 2


@pytest.mark.parametrize("shape", [(300, 400), (1, 1), (2, 5000)])
def test_detector_returns_no_faces_for_blank_image(detector, shape):
    assert detector.detect_faces(ImagePyramid.from_array(np.full((*shape, 3), 128, np.uint8))) == []
