"""Every setting, with its type and its value in the default run: a pretrained ViT on a CPU.

`presets.apply_preset` replaces the `training` defaults for other backbones and for GPUs.
"""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from agefair_ray.storage.manifest_columns import STANDARD_GROUP_COLUMNS
from agefair_ray.storage.tables import normalize_column_name


def ensure_list(value: Any) -> Any:
    """Wrap a single string or mapping in a list, so that `groups=gender` means `[gender]`.

    Args:
        value: The raw value of a list setting.

    Returns:
        `[value]` for a string or dict, otherwise `value` unchanged.

    Example:
        >>> ensure_list("gender")
        ['gender']
    """
    return [value] if isinstance(value, str | dict) else value


UnitInterval = Annotated[float, Field(ge=0, le=1)]
ColumnName = Annotated[str, BeforeValidator(lambda name: normalize_column_name(str(name)))]
ColumnNames = Annotated[
    list[ColumnName],
    BeforeValidator(ensure_list),
    AfterValidator(lambda names: list(dict.fromkeys(names))),
]
CovarianceType = Literal["shared", "diagonal", "full"]
DetectorName = Literal["insightface", "yunet"]
ModelName = Literal["all_data", "curated", "augmented", "fair"]
AugmentationPolicyName = Literal["fine_grained", "autoaugment", "simclr", "none"]
Precision = Literal["auto", "float32", "bfloat16"]
ReadoutMethod = Literal["median", "expected", "likeliest"]

MODELS_BY_SECTION = {
    "curation": ["curated", "augmented"],
    "augmentation": ["augmented"],
    "fairness": ["fair"],
}
"""The models that each section affects, for the sections that do not affect all models."""


class Settings(BaseModel):
    """Base class of all settings: immutable, and unknown keys are errors.

    Subclasses document each field in an attribute docstring, as `docs/settings.md` does.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class DataSource(Settings):
    """One dataset. A bare path is short for `{path: ...}`."""

    path: str = Field(min_length=1)
    """A dataset directory, or a table of image paths and labels."""
    name: str | None = None
    """The `source` value in the manifest. Unset: the name of the dataset or table."""
    aligned: bool = False
    """The images are already aligned face crops: resize them and skip detection."""
    columns: dict[ColumnName, ColumnName] = {}
    """For a table: maps standard column names to the table's own, such as `{age: years}`."""
    path_pattern: str | None = None
    """For a table without paths: a template of column names, such as `img/{id}.jpg`."""
    annotations: str | None = None
    """Aggregated demographic annotations that fill this source's missing group labels."""

    @model_validator(mode="before")
    @classmethod
    def _expand_path_shorthand(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class Alignment(Settings):
    """The geometry of an aligned face crop."""

    size: int = Field(default=224, ge=32, le=1024)
    """Width and height of a stored face, in pixels."""
    margin: float = Field(default=0.0, ge=0, le=1)
    """Context added on each side, as a fraction of a crop that runs from brow to chin. Unset: 0.25
    if a tenth of the images have room for it, and otherwise 0."""
    aligned_margin: float | None = Field(default=None, ge=0, le=1)
    """The margin that aligned images already have. They are padded to `margin`. Unset: `margin` if
    that is set, and otherwise 0."""

    @property
    def input_margin(self) -> float:
        """`aligned_margin`, or `margin` if that is unset."""
        return self.margin if self.aligned_margin is None else self.aligned_margin

    @property
    def input_crop_size(self) -> int:
        """The width in pixels of an aligned image within a stored face, before padding."""
        return round(self.size * (1 + 2 * self.input_margin) / (1 + 2 * self.margin))

    def compute_crop_size(self, face_size: float) -> int:
        """Return the width in pixels of a tight crop of `face_size` with its margin."""
        return round(face_size * (1 + 2 * self.margin))

    @model_validator(mode="after")
    def _validate_margins(self) -> Self:
        if self.input_margin > self.margin:
            raise ValueError(f"aligned_margin needs a margin of {self.input_margin:g} or more")
        return self


class FaceSettings(Alignment):
    """The `faces` section: detection and alignment."""

    detector: str | None = None
    """`insightface`, `yunet` or an ONNX file. Unset: `AGEFAIR_DETECTOR`, or else `insightface`."""
    second_face_size: UnitInterval = 0.5
    """Exclude an image if its second face is at least this fraction of the largest's size."""


class SplitSettings(Settings):
    """The `split` section: near-duplicate detection and the subject-disjoint splits."""

    validation: float = Field(default=0.10, gt=0, lt=1)
    """Fraction of subjects held out for checkpoint and model selection, and for calibration."""
    test: float = Field(default=0.15, gt=0, lt=1)
    """Fraction of subjects held out for the final evaluation only."""
    calibration: float = Field(default=0.5, gt=0, lt=1)
    """Fraction of the validation subjects used only to calibrate the prediction intervals."""
    seed: int | None = Field(default=None, ge=0)
    """Random seed of the split. Unset: the run's `seed`."""
    fold: int = Field(default=0, ge=0)
    """Index of the test fold. With `test: 0.2`, folds 0 to 4 test each subject once."""
    keep_published: bool = False
    """Keep the splits that a dataset or table defines, except images that leak across them."""
    copy_similarity: float = Field(default=0.87, ge=0.8, le=1)
    """Minimum perceptual hash correlation of near-duplicates. 1 matches identical files only."""
    max_copy_age_spread_years: float = Field(default=10, ge=0)
    """Exclude all near-duplicates of a face if their age labels differ by more than this."""

    @model_validator(mode="after")
    def _validate_fractions(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test together must leave some data for training")
        if (self.fold + 1) * self.test > 1.001:
            raise ValueError(f"with a test fraction of {self.test:g} there is no fold {self.fold}")
        if self.fold and self.keep_published:
            raise ValueError("published splits have no folds")
        return self


class CurationSettings(Settings):
    """The `curation` section: selection of the training set of the `curated` model."""

    strategy: Literal["balanced", "age_only", "random", "none", "private"] = "balanced"
    """`balanced` is Algorithm 2. `age_only` samples as many images per age, and `random` as many
    in total, ignoring groups. `none` keeps all images. `private` is Yang et al.'s 90% rule."""
    sources: Annotated[list[str], BeforeValidator(ensure_list)] = []
    """Curate only these sources, and select checkpoints on them. Empty: all sources."""
    groups: ColumnNames | None = None
    """Columns to balance jointly. Unset: the run's `groups`. Empty: balance age only."""
    only: dict[ColumnName, Annotated[list[str], BeforeValidator(ensure_list)]] = {}
    """Curate only these groups, such as `{ethnicity: [white, black, asian]}`."""
    floor_quantile: UnitInterval = 0.2
    """The floor is the maximum, over groups, of this quantile of the image counts per age."""
    cap_quantile: UnitInterval = 0.8
    """The cap is the minimum, over groups, of this quantile of the image counts per age."""
    ages: Literal["present", "all"] = "present"
    """Compute those quantiles over the ages `present` in the data, or over `all` of 0-100."""
    small_group_share: UnitInterval = 0.1
    """Groups below this fraction of the mean group size do not affect the floor, cap or targets."""


class TrainingSettings(Settings):
    """The `training` section. The defaults fine-tune a pretrained ViT on a CPU.

    They do not suit other backbones: pass the config through `presets.apply_preset` before use.
    """

    backbone: str = "vit_base_patch32_clip_quickgelu_224.openai"
    """Any timm model name, or `alexnet`."""
    pretrained: bool = True
    """Initialize the backbone with its pretrained weights, which are downloaded once."""
    start_from: str | None = None
    """Fine-tune this saved model instead. `{backbone}` in the path expands to that setting."""
    input_size: int = Field(default=160, ge=32, le=1024)
    """Width and height of the network's input, in pixels."""
    epochs: int = Field(default=1, ge=1)
    """Number of training epochs for each model."""
    min_epoch_images: int = Field(default=2000, ge=0)
    """Repeat a smaller training set, up to four times, until an epoch has this many images."""
    batch_size: int = Field(default=32, ge=2)
    """Global batch size: images per step, summed over all workers."""
    optimizer: Literal["adamw", "adam"] = "adamw"
    """`adamw` decouples weight decay; `adam` adds it to the gradient, as in the paper's code."""
    learning_rate: float = Field(default=1e-3, gt=0)
    """Peak learning rate of the schedule."""
    # A pretrained ViT needs a lower backbone rate than a CNN, to avoid catastrophic forgetting.
    backbone_rate: float = Field(default=0.05, gt=0, le=1)
    """Learning rate of the backbone's last layer, as a fraction of `learning_rate`."""
    layer_decay: float = Field(default=0.85, gt=0, le=1)
    """Layer-wise decay: each earlier layer's learning rate, as a fraction of the next layer's."""
    frozen_share: UnitInterval = 0.92
    """Fraction of the backbone's layers that are frozen, counted from the input."""
    echo_factor: int = Field(default=3, ge=1, le=100)
    """Steps that use each loaded face. A transformer's frozen blocks run only for the first."""
    weight_decay: float = Field(default=0.05, ge=0)
    """Weight decay, applied to every trainable parameter."""
    schedule: Literal["one_cycle", "step"] = "one_cycle"
    """`one_cycle` warms up for 25% of steps, then anneals; `step` divides by 10 every 10 epochs."""
    label_spread_years: float = Field(default=2.0, ge=0)
    """Standard deviation of the soft label around the true age. 0 gives one-hot labels."""
    l1_weight: float = Field(default=0.05, ge=0)
    """Weight of the expected age's absolute error in the loss."""
    mirror: Literal["random", "both"] = "random"
    """Each epoch flips a face horizontally at `random`, or includes `both` orientations."""
    grey_share: UnitInterval = 0.1
    """Fraction of faces converted to grayscale in each epoch."""
    degraded_fraction: UnitInterval = 0.3
    """Fraction of faces that each epoch downscales, crops, blurs, darkens or recompresses."""
    alignment_jitter: float = Field(default=0.02, ge=0, le=0.2)
    """Standard deviation of each face's random shift, scaling and rotation, as a fraction."""
    source_weights: dict[str, Annotated[float, Field(gt=0)]] = {"UTKFace": 0.5, "IMDB-WIKI": 0.5}
    """Loss weight of each source's faces, by label quality. An unlisted source has the weight 1."""
    teen_weight: float = Field(default=2.0, ge=1, le=100)
    """Loss weight at age 15, relative to ages far from the gates at 13, 16 and 18."""
    readout: ReadoutMethod = "median"
    """The statistic of the 101 class probabilities that is the predicted age."""
    mirror_averaging: bool = False
    """Predict from the mean probabilities of a face and its horizontal flip."""


class FairnessSettings(Settings):
    """The `fairness` section: the gap correction of the `fair` model."""

    correction: Literal["head", "training"] = "head"
    """`head` refits the baseline model's output layer; `training` retrains under a constraint."""
    holdout: float = Field(default=0.25, ge=0, le=0.5)
    """For `head`: fraction of training subjects withheld from the network, to measure its bias."""
    gap_weight: float = Field(default=0.25, ge=0, le=100)
    """For `head`: weight of the squared gap, relative to the change in the model's predictions."""
    overshoot: float = Field(default=0.0, ge=0, le=3)
    """For `head`: correct this fraction more than the measured bias."""
    prior_weight: float = Field(default=1.0, ge=0, le=3)
    """For `training`: strength of the logit adjustment for each group's age prior. 1 removes it."""
    constraint_rate: float = Field(default=0.12, ge=0, le=5)
    """For `training`: total increase of a Lagrange multiplier per year of signed error."""


class AugmentationSettings(Settings):
    """The `augmentation` section: Algorithm 1, which generates and filters augmented faces."""

    policy: AugmentationPolicyName = "fine_grained"
    """The distribution from which the candidates' recipes are sampled."""
    candidates_per_face: float = Field(default=1.0, gt=0, le=100)
    """Candidates to generate and score, per curated face."""
    kept_per_face: float = Field(default=0.2, ge=0, le=100)
    """Candidates to add to the training set, per curated face."""
    quantiles: list[tuple[UnitInterval, UnitInterval]] = Field(default=[(0.05, 1.0)], min_length=1)
    """Ranges of LLR quantiles that pass the filter."""
    within_age_bands: bool = True
    """Compute those quantiles within each decade of age, so that the filter favors no age."""
    max_copies_of_face: int = Field(default=3, ge=1)
    """Maximum number of selected augmentations of one face."""

    @model_validator(mode="after")
    def _validate_quantile_ranges(self) -> Self:
        if any(low >= high for low, high in self.quantiles):
            raise ValueError("each range of quantiles must rise, as [0.05, 1] does")
        return self


class OodSettings(Settings):
    """The `ood` section: the class Gaussians and the out-of-distribution score."""

    covariance: CovarianceType = "shared"
    """One `shared` covariance matrix for all ages, or a `diagonal` or `full` one per age."""
    unit_length: bool = True
    """L2-normalize embeddings. Outliers often have small norms, and otherwise score as typical."""
    score: Literal["llr", "equation_5"] = "llr"
    """`llr` is the log-likelihood ratio; `equation_5`, as the paper prints it, ranks backward."""
    top_classes: int = Field(default=20, ge=2)
    """The k of Equation 5: the most likely class is compared with ranks 2 to k."""


class EvaluationSettings(Settings):
    """The `evaluation` section: parameters of the fairness audit."""

    threshold_years: float = Field(default=3.0, gt=0)
    """The fairness score's t: groups' mean predictions must be within half of it."""
    resamples: int = Field(default=1000, ge=100, le=10_000)
    """Number of resamples for each chance level, p-value and bootstrap interval."""
    legal_age: int = Field(default=18, ge=1, le=100)
    """For age verification: subjects under this age should be challenged."""
    challenge_age: float = Field(default=25, gt=0, le=100)
    """For age verification: subjects estimated under this age are asked for proof of age."""


class SelectionSettings(Settings):
    """The `selection` section: which of the trained models is saved."""

    rule: Literal["prefer_fair", "fairer_beyond_noise", "lowest_mae", "augmented"] = "prefer_fair"
    """The rule that selects the saved model, on validation data."""
    max_mae_cost_years: float = Field(default=0.5, ge=0)
    """Maximum increase in MAE that the first two rules accept for a smaller gap."""


class ResourceSettings(Settings):
    """The `resources` section: hardware limits and numeric precision."""

    cpus: int | None = Field(default=None, ge=1)
    """CPUs to use. Unset: all that the machine or cluster has."""
    gpus: int | None = Field(default=None, ge=0)
    """GPUs to use. Unset: all that the machine or cluster has."""
    train_workers: int | None = Field(default=None, ge=1)
    """Number of Ray Train workers. Unset: derived from the hardware and the batch size."""
    precision: Precision = "auto"
    """`auto` uses bfloat16 where the hardware and the backbone are faster with it."""


class Config(Settings):
    """All settings of a run.

    Example:
        >>> config = Config(data="UTKFace", models=["fair", "curated"])
        >>> config.data[0].path, config.trained_models
        ('UTKFace', ['curated', 'fair'])
    """

    format_version: Literal[1] = 1
    """Version of the config file format."""
    data: Annotated[list[DataSource], BeforeValidator(ensure_list)] = []
    """The datasets to combine."""
    test_data: Annotated[list[DataSource], BeforeValidator(ensure_list)] = []
    """External test sets, which are never trained on. A sweep adds them to `sweep.test_sets`."""
    aligned: bool = False
    """Treat every source and test set as aligned face crops."""
    synthetic: bool = False
    """The images are synthetic. The report and the saved model record this."""
    out: str | None = None
    """The output directory. Unset: `runs/` followed by the name of the first source."""
    cache: str | None = None
    """Directory of aligned faces and stage outputs, which runs can share. Unset: inside `out`."""
    models: Annotated[list[ModelName], BeforeValidator(ensure_list), Field(min_length=1)] = [
        "all_data",
        "fair",
    ]
    """Models to train and compare: `all_data`, the paper's `curated` and `augmented`, and `fair`.
    A sweep trial trains the last of them in that order."""
    seed: int = Field(default=0, ge=0)
    """Random seed of the split, the sampling and the initial weights."""
    groups: ColumnNames = STANDARD_GROUP_COLUMNS
    """The sensitive attributes, as columns of the manifest."""
    vocabulary: dict[ColumnName, dict[str, str | None]] = {}
    """Group labels to rename, or to drop with null, such as `{ethnicity: {indian: asian}}`."""
    faces: FaceSettings = FaceSettings()
    split: SplitSettings = SplitSettings()
    curation: CurationSettings = CurationSettings()
    training: TrainingSettings = TrainingSettings()
    fairness: FairnessSettings = FairnessSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    ood: OodSettings = OodSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    selection: SelectionSettings = SelectionSettings()
    resources: ResourceSettings = ResourceSettings()

    @property
    def trained_models(self) -> list[str]:
        """The models in training order. With the policy `none`, `augmented` means `curated`."""
        aliases = {"augmented": "curated"} if self.augmentation.policy == "none" else {}
        requested_models = {aliases.get(name, name) for name in self.models}
        return [name for name in get_args(ModelName) if name in requested_models]

    @property
    def uses_curation(self) -> bool:
        """Whether any of `models` is trained on a curated subset."""
        return any(name in MODELS_BY_SECTION["curation"] for name in self.models)

    @property
    def split_seed(self) -> int:
        """`split.seed`, or `seed` if that is unset."""
        return self.seed if self.split.seed is None else self.split.seed

    @property
    def initial_model_path(self) -> str | None:
        """`training.start_from`, with `{backbone}` expanded."""
        location = self.training.start_from
        if location is None:
            return None
        return location.replace("{backbone}", self.training.backbone)

    @property
    def curation_groups(self) -> list[str]:
        """`curation.groups`, or `groups` if that is unset."""
        return self.groups if self.curation.groups is None else self.curation.groups

    @property
    def group_columns(self) -> list[str]:
        """The group columns named by `groups`, `curation.groups` or `curation.only`."""
        return list(dict.fromkeys([*self.groups, *self.curation_groups, *self.curation.only]))

    @property
    def label_columns(self) -> list[str]:
        """The group columns of the manifest: the standard ones and `group_columns`."""
        return list(dict.fromkeys([*STANDARD_GROUP_COLUMNS, *self.group_columns]))
