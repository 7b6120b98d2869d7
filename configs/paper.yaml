# The settings of Cao et al. (WACV 2022), for their best model: curated, then augmented.
# Pass the data with --data. docs/method.md lists how these differ from the defaults.
models: [all_data, curated, augmented]
groups: [gender, ethnicity]
faces:
  size: 224
  margin: 0
curation:
  groups: [ethnicity]
  only:
    ethnicity: [white, black, asian]
  floor_quantile: 0.2
  cap_quantile: 0.8
  ages: all
  small_group_share: 0
training:
  backbone: resnet50.a1_in1k
  input_size: 224
  epochs: 50
  batch_size: 128
  optimizer: adam
  learning_rate: 1.0e-4
  weight_decay: 5.0e-4
  schedule: step
  label_spread_years: 0
  l1_weight: 0
  mirror: both
  grey_share: 0
  degraded_fraction: 0
  alignment_jitter: 0
  source_weights: {}
  teen_weight: 1
  readout: expected
  mirror_averaging: false
augmentation:
  # Table 3 generates 100,000 candidates and selects 20,000, for 107,404 images.
  candidates_per_face: 0.931
  kept_per_face: 0.186
  quantiles: [[0.05, 1.0]]
  within_age_bands: false
ood:
  covariance: diagonal
  unit_length: false
  score: llr
  top_classes: 20
evaluation:
  threshold_years: 3
selection:
  rule: augmented
