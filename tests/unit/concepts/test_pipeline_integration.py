"""Yang et al.'s balancing and annotations in Cao et al.'s pipeline."""

import pandas as pd
import pytest

from agefair_ray import UserError, concepts
from agefair_ray.data.annotations import fill_missing_group_labels
from agefair_ray.data.curation.strategies import balance_by_keyed_sampling
from benchmarks.simulators.annotations import make_image_rows, write_text_file


def make_face_rows(cell_counts):
    return make_image_rows(cell_counts).rename(columns={"concept": "age", "path": "face_id"})


def test_keyed_sampling_balances_each_integer_age():
    rows = make_face_rows(
        {
            (30.0, "male"): 50,
            (30.9, "female"): 20,
            (30.0, None): 9,
            (80.0, "male"): 2,
            (80.0, "female"): 3,
            (81.0, "male"): 9,
            (81.0, "female"): 1,
            (None, "male"): 5,
        }
    )
    selected_rows = balance_by_keyed_sampling(rows, "gender", 0)
    assert pd.crosstab(selected_rows["age"] // 1, selected_rows["gender"]).to_numpy().tolist() == [
        [18, 18],
        [1, 1],
    ]
    pd.testing.assert_frame_equal(selected_rows, rows.loc[selected_rows.index])
    assert set(balance_by_keyed_sampling(rows.iloc[::-1], "gender", 0).index) == set(
        selected_rows.index
    )
    assert set(balance_by_keyed_sampling(rows, "gender", 1).index) != set(selected_rows.index)


def test_keyed_sampling_rejects_data_that_cannot_be_balanced():
    with pytest.raises(UserError, match="The rarest is female"):
        balance_by_keyed_sampling(
            make_face_rows({(30.0, "male"): 50, (31.0, "female"): 20}), "gender", 0
        )
    with pytest.raises(UserError, match="two or more groups"):
        balance_by_keyed_sampling(make_face_rows({(30.0, "male"): 50}), "gender", 0)


def make_manifest(labels):
    rows = {"path": list(labels), "gender": list(labels.values()), "ethnicity": None}
    return pd.DataFrame(rows, dtype="str").set_axis(range(10, 10 + len(labels)))


def test_only_missing_labels_are_filled(tmp_path):
    labels_by_path = {
        "a/own.jpg": "male",
        "a\\Relative.JPG": "F",
        "/data/a/absolute.jpg": "male",
        "../beside.jpg": "male",
        "a/unsure.jpg": "unsure",
        "a/several.jpg": "male, female",
        "b/elsewhere.jpg": "male",
    }
    responses = pd.DataFrame(
        {"path": list(labels_by_path), "gender": list(labels_by_path.values())}
    )
    labels_path = tmp_path / "labels" / "labels.csv"
    concepts.demographics([responses.assign(worker=name) for name in ["a", "b"]], labels_path)
    stems = ["relative", "absolute", "unsure", "several", "elsewhere"]
    paths = [*(f"/data/a/{name}.jpg" for name in stems), f"{tmp_path}/beside.jpg", "/x/beside.jpg"]
    manifest = make_manifest({"/data/a/own.jpg": "female"} | dict.fromkeys(paths))
    filled_manifest = fill_missing_group_labels(
        manifest, str(labels_path), ["gender", "ethnicity"], {"gender": {"male": "men"}}
    )
    expected = ["female", "female", "men", "", "", "", "men", ""]
    assert filled_manifest["gender"].fillna("").tolist() == expected
    assert manifest["gender"].count() == 1 and filled_manifest.dtypes.equals(manifest.dtypes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,gender\nc/1.jpg,male\n", "No path in .* matches"),
        ("path,gender\n1.jpg,male\n", "could be /a/1.jpg or /b/1.jpg"),
        ("path,age\na/1.jpg,adult\n", "no column for gender"),
        ("path,gender\na/1.jpg,male\na/1.jpg,female\n", "listed twice"),
    ],
)
def test_mismatched_annotations_raise_user_error(tmp_path, text, message):
    manifest = make_manifest({"/a/1.jpg": None, "/b/1.jpg": None})
    with pytest.raises(UserError, match=message):
        fill_missing_group_labels(
            manifest, str(write_text_file(tmp_path / "labels.csv", text)), ["gender"], {}
        )
