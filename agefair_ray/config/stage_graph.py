"""The stages that build each model, their dependencies, and the settings that each depends on.

A run executes this graph (`workflows/model_variants.py`), the stages take their cache keys from
its settings, and a sweep reads it to find the stages that trials share (`sweeps/scheduling.py`).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from agefair_ray.config.schema import Config, TrainingSettings

type StageKind = Literal[
    "initial_weights",
    "curation",
    "holdout",
    "training",
    "holdout_training",
    "constrained_training",
    "retraining",
    "source_classification",
    "embedding",
    "head_refit",
    "head_correction",
    "ood_fitting",
    "scoring",
    "selection",
]

SOURCE_CLASSIFIER = "source_classifier"
"""The name of the model that predicts a face's source dataset instead of its age."""

_PRECISION = {"resources": {"precision"}}
# The other two training settings only select the initial weights.
_OPTIMIZATION_FIELDS = TrainingSettings.model_fields.keys() - {"pretrained", "start_from"}
_TRAINING = {"training": _OPTIMIZATION_FIELDS, "seed": True, **_PRECISION}

_SETTINGS_BY_STAGE: dict[StageKind, dict[str, Any]] = {
    "initial_weights": {"training": {"backbone", "input_size", "pretrained", "start_from"}},
    "curation": {"curation": True, "seed": True},
    "holdout": {"fairness": {"holdout"}},
    "training": _TRAINING,
    "holdout_training": _TRAINING,
    "constrained_training": {**_TRAINING, "fairness": True},
    "retraining": _TRAINING,
    "source_classification": _TRAINING,
    "embedding": _PRECISION,
    "head_refit": {},
    "head_correction": {"fairness": True, **_PRECISION},
    "ood_fitting": {"ood": True, **_PRECISION},
    "scoring": {"augmentation": {"policy", "candidates_per_face"}, "ood": True, **_PRECISION},
    "selection": {"augmentation": True, "seed": True},
}


@dataclass(frozen=True)
class ModelStage:
    """A node of the stage graph.

    Attributes:
        kind: What the stage computes.
        model_name: The model that the stage trains or reads, if any.
        dependencies: The stages whose outputs it takes, in order.
    """

    kind: StageKind
    model_name: str = ""
    dependencies: tuple[ModelStage, ...] = ()


def build_stage_graph(config: Config, *, has_comparable_groups: bool) -> dict[str, ModelStage]:
    """Return the final stage of every model variant, by model name.

    Args:
        config: Settings with their preset applied.
        has_comparable_groups: Whether some attribute has two groups in the training data. If not,
            `fair` has no gap to correct and is trained as `all_data` is.

    Example:
        >>> graph = build_stage_graph(Config(), has_comparable_groups=True)
        >>> [stage.kind for stage in sort_stages([graph["curated"]])]
        ['initial_weights', 'curation', 'training']
    """
    weights = ModelStage("initial_weights")
    curation = ModelStage("curation")

    all_data = ModelStage("training", "all_data", (weights,))
    curated = ModelStage("training", "curated", (weights, curation))

    gaussians = ModelStage("ood_fitting", "curated", (curated,))
    scores = ModelStage("scoring", "curated", (curation, curated, gaussians))
    selection = ModelStage("selection", "curated", (curation, scores))
    augmented = ModelStage("retraining", "augmented", (weights, curation, selection))

    if not has_comparable_groups:
        fair = ModelStage("training", "fair", (weights,))
    elif config.fairness.correction == "head":
        baseline = ModelStage("holdout_training", "all_data", (weights, ModelStage("holdout")))
        embeddings = ModelStage("embedding", "all_data", (baseline,))
        if config.fairness.holdout:
            baseline = ModelStage("head_refit", "all_data", (baseline, embeddings))
        fair = ModelStage("head_correction", "fair", (baseline, embeddings))
        if "fair" in config.models:  # one training then gives both models
            all_data = baseline
    else:
        fair = ModelStage("constrained_training", "fair", (weights,))

    classifier_inputs = (weights, curation) if config.uses_curation else (weights,)
    classifier = ModelStage("source_classification", SOURCE_CLASSIFIER, classifier_inputs)
    return {stage.model_name: stage for stage in (all_data, curated, augmented, fair, classifier)}


def sort_stages(final_stages: Iterable[ModelStage]) -> list[ModelStage]:
    """Return `final_stages` and their transitive dependencies, in execution order.

    Stages without dependencies come first, so that their errors precede any training.
    """
    ordered_stages: dict[ModelStage, None] = {}
    for stage in final_stages:
        ordered_stages |= dict.fromkeys([*sort_stages(stage.dependencies), stage])
    return sorted(ordered_stages, key=lambda stage: bool(stage.dependencies))


def get_stage_settings(kind: StageKind, config: Config) -> dict[str, Any]:
    """Return the settings of `config` that determine the output of a `kind` stage.

    Example:
        >>> get_stage_settings("embedding", Config())
        {'resources': {'precision': 'auto'}}
    """
    return config.model_dump(mode="json", include=_SETTINGS_BY_STAGE[kind])
