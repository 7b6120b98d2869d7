"""Build model variants by executing the graph of `config/stage_graph.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from agefair_ray.config.schema import Config
from agefair_ray.config.stage_graph import ModelStage, StageKind, build_stage_graph, sort_stages
from agefair_ray.data.augmentation.candidates import select_candidates
from agefair_ray.data.augmentation.examples import DatasetSplits, assign_group_indices
from agefair_ray.data.curation.balanced import CurationResult
from agefair_ray.data.curation.strategies import filter_by_source
from agefair_ray.data.holdout import HoldoutSplit, split_holdout
from agefair_ray.errors import UserError
from agefair_ray.evaluation.run_metrics import AugmentationResult
from agefair_ray.modeling.training.loss_weights import assign_loss_weights
from agefair_ray.stages.augmentation import compute_candidate_count, score_augmentations
from agefair_ray.stages.context import StageContext
from agefair_ray.stages.curation import curate_training_set
from agefair_ray.stages.embeddings import EmbeddingSet
from agefair_ray.stages.head_correction import (
    fit_head_correction,
    refit_head,
    store_embedding_sample,
)
from agefair_ray.stages.initial_weights import InitialWeights
from agefair_ray.stages.ood_fitting import fit_class_gaussians, read_training_scores
from agefair_ray.stages.source_classification import train_source_classifier
from agefair_ray.stages.trained_model import TrainedModel
from agefair_ray.stages.training import History, train_model
from agefair_ray.storage.stage_cache import StageOutput


@dataclass(frozen=True)
class ModelVariants:
    """The results of `build_models`.

    Attributes:
        models: The requested models, by name.
        curation: The curated training set, if a model needed it.
        augmentation: The scored candidates, if `augmented` was requested.
    """

    models: dict[str, TrainedModel]
    curation: CurationResult | None
    augmentation: AugmentationResult | None


def list_comparable_attributes(config: Config, splits: DatasetSplits) -> list[str]:
    """Return the columns of `config.groups` that have two groups or more in the training split."""
    return [column for column in config.groups if splits.train[column].nunique() > 1]


def build_models(
    context: StageContext,
    splits: DatasetSplits,
    initial_weights: InitialWeights,
    model_names: Sequence[str],
    on_epoch: Callable[[str, History], None] = lambda model_name, history: None,
) -> ModelVariants:
    """Run the stages that `model_names` need, each once, in dependency order.

    Args:
        context: The stage context.
        splits: The dataset splits.
        initial_weights: The weights that each training starts from.
        model_names: Keys of `build_stage_graph`, such as `all_data` and `fair`.
        on_epoch: Called with a model's name and history after each of its epochs.

    Returns:
        The models, with the intermediate results that a report shows.
    """
    attributes = list_comparable_attributes(context.config, splits)
    graph = build_stage_graph(context.config, has_comparable_groups=bool(attributes))
    runner = _StageRunner(context, splits, initial_weights, attributes, on_epoch)
    outputs: dict[ModelStage, Any] = {}
    for stage in sort_stages(graph[model_name] for model_name in model_names):
        inputs = [outputs[dependency] for dependency in stage.dependencies]
        outputs[stage] = runner.run_stage(stage, inputs)

    outputs_by_kind: dict[StageKind, Any] = {stage.kind: outputs[stage] for stage in outputs}
    augmentation = None
    if "selection" in outputs_by_kind:
        training_scores = read_training_scores(outputs_by_kind["ood_fitting"])
        augmentation = AugmentationResult(outputs_by_kind["selection"], training_scores)
    models = {model_name: outputs[graph[model_name]] for model_name in model_names}
    return ModelVariants(models, outputs_by_kind.get("curation"), augmentation)


@dataclass(frozen=True)
class _StageRunner:
    """Calls the function of each stage kind. Its arguments are the stage's dependencies."""

    context: StageContext
    splits: DatasetSplits
    initial_weights: InitialWeights
    attributes: Sequence[str]
    on_epoch: Callable[[str, History], None]

    def run_stage(self, stage: ModelStage, inputs: Sequence[Any]) -> Any:
        match stage.kind:
            case "initial_weights":
                return self.initial_weights.output
            case "curation":
                return curate_training_set(self.context.config, self.splits)
            case "holdout":
                config = self.context.config
                return split_holdout(self.splits.train, config.fairness.holdout, config.split_seed)
            case "holdout_training":
                return self._train_with_holdout(stage.model_name, *inputs)
            case "training" | "retraining":
                return self._train_age_model(stage.model_name, *inputs)
            case "constrained_training":
                return self._train_age_model(stage.model_name, *inputs, is_constrained=True)
            case "source_classification":
                return self._train_source_classifier(stage.model_name, *inputs)
            case "embedding":
                return store_embedding_sample(self.context, inputs[0].embeddings)
            case "head_refit":
                model, sample = inputs
                return replace(model, output=refit_head(self.context, model.embeddings, sample))
            case "head_correction":
                return self._correct_head(stage.model_name, *inputs)
            case "ood_fitting":
                return self._fit_gaussians(*inputs)
            case "scoring":
                return self._score_candidates(*inputs)
            case "selection":
                return self._select_candidates(*inputs)

    def _train_age_model(
        self,
        model_name: str,
        initial_weights: StageOutput | None,
        curation: CurationResult | None = None,
        candidates: pd.DataFrame | None = None,
        *,
        is_constrained: bool = False,
    ) -> TrainedModel:
        faces, validation_faces = self.splits.train, self.splits.validation
        if curation is not None:
            faces = curation.selected_rows
            validation_faces = filter_by_source(validation_faces, self.context.config.curation)
        if validation_faces.empty:
            raise UserError("curation.sources leaves no validation image. Add a source.")
        examples = faces
        if candidates is not None:
            examples = pd.concat([faces, candidates[candidates["selected"]]])
        if is_constrained:
            examples = assign_group_indices(examples, self.attributes)
        output = self._run_training(model_name, examples, validation_faces, initial_weights)
        return _create_trained_model(model_name, output, faces, len(examples))

    def _train_with_holdout(
        self, model_name: str, initial_weights: StageOutput | None, holdout: HoldoutSplit
    ) -> TrainedModel:
        examples = holdout.network_faces
        output = self._run_training(model_name, examples, self.splits.validation, initial_weights)
        model = _create_trained_model(model_name, output, self.splits.train, len(self.splits.train))
        return replace(model, embeddings=EmbeddingSet(model_name, output, holdout.embedded_faces))

    def _run_training(
        self,
        model_name: str,
        examples: pd.DataFrame,
        validation_faces: pd.DataFrame,
        initial_weights: StageOutput | None,
    ) -> StageOutput:
        examples = assign_loss_weights(examples, self.context.config.training)
        on_epoch = partial(self.on_epoch, model_name)
        return train_model(
            self.context, model_name, examples, validation_faces, initial_weights, on_epoch=on_epoch
        )

    def _train_source_classifier(
        self,
        model_name: str,
        initial_weights: StageOutput | None,
        curation: CurationResult | None = None,
    ) -> TrainedModel:
        faces = self.splits.train if curation is None else curation.selected_rows
        on_epoch = partial(self.on_epoch, model_name)
        output = train_source_classifier(
            self.context, self.splits, faces, initial_weights, on_epoch
        )
        return _create_trained_model(model_name, output, faces, len(faces))

    def _correct_head(
        self, model_name: str, baseline: TrainedModel, sample: StageOutput
    ) -> TrainedModel:
        output = fit_head_correction(
            self.context, baseline.output, baseline.embeddings, sample, self.attributes
        )
        return replace(baseline, name=model_name, output=output)

    def _fit_gaussians(self, model: TrainedModel) -> StageOutput:
        gaussians = fit_class_gaussians(self.context, model.embeddings)
        model.embeddings.release()
        return gaussians

    def _score_candidates(
        self, curation: CurationResult, model: TrainedModel, gaussians: StageOutput
    ) -> pd.DataFrame:
        faces = curation.selected_rows
        candidate_count = compute_candidate_count(self.context.config.augmentation, len(faces))
        return score_augmentations(
            self.context, faces, curation.group_columns, candidate_count, model.output, gaussians
        )

    def _select_candidates(
        self, curation: CurationResult, candidates: pd.DataFrame
    ) -> pd.DataFrame:
        settings = self.context.config.augmentation
        target_count = round(settings.kept_per_face * len(curation.selected_rows))
        return select_candidates(candidates, target_count, settings, self.context.config.seed)


def _create_trained_model(
    model_name: str, output: StageOutput, faces: pd.DataFrame, example_count: int
) -> TrainedModel:
    return TrainedModel(
        name=model_name,
        output=output,
        training_faces=faces,
        example_count=example_count,
        embeddings=EmbeddingSet(model_name, output, faces),
    )
