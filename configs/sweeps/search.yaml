# Searches the accuracy-fairness Pareto front on validation data. Pass the data with --data.
models: [augmented]
sweep:
  search:
    trials: 24
    space:
      training.learning_rate: {low: 2.0e-4, high: 5.0e-3, log: true}
      training.backbone: [mobilenetv3_large_100.ra_in1k, resnet18.a1_in1k, efficientnet_b0.ra_in1k]
      LLR quantiles:
        0.00-1.00: {augmentation.quantiles: [[0, 1]]}
        0.05-1.00: {augmentation.quantiles: [[0.05, 1]]}
        0.25-1.00: {augmentation.quantiles: [[0.25, 1]]}
        0.05-0.95: {augmentation.quantiles: [[0.05, 0.95]]}
