"""The trainer learns ages from synthetic faces."""

import copy

import numpy as np

from tests.unit.modeling.test_training import create_trainer, has_equal_weights


def test_training_converges_and_retains_the_best_epoch(training_examples):
    trainer = create_trainer(epochs=12, learning_rate=0.01)
    train_set, validation = training_examples[:250], training_examples[250:]
    checkpoints = [copy.deepcopy(trainer.state_dict()) for _ in trainer.fit(train_set, validation)]
    maes = [epoch["validation_mae"] for epoch in trainer.history]
    assert min(maes) < 0.6 * (validation["age"] - train_set["age"].median()).abs().mean()
    assert has_equal_weights(trainer.best_weights, checkpoints[np.argmin(maes)]["weights"])
