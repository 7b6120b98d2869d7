# Tables 2 and 3 scaled down for two CPU cores: trained on UTKFace only, tested on FG-NET too.
# Curation, the filter and the score are the paper's; the network and its training are small.
data: [data/UTKFace]
models: [augmented]
vocabulary:
  ethnicity: {indian: null, other: null}
curation:
  groups: [ethnicity]
  only: {ethnicity: [white, black, asian]}
  ages: all
  small_group_share: 0
training:
  backbone: mobilenetv3_small_100.lamb_in1k
  input_size: 64
  epochs: 4
  batch_size: 64
  learning_rate: 1.5e-3
augmentation: {candidates_per_face: 0.931, kept_per_face: 0.186, within_age_bands: false}
ood: {covariance: diagonal, unit_length: false}
sweep:
  seeds: [0, 1, 2]
  test_sets: [data/FGNET]
  tables:
    table_2:
      title: "Table 2: curation"
      note: With one source, None is all of its White, Black and Asian training faces.
      grid:
        Curation:
          None: {curation.strategy: none, augmentation.policy: none}
          Random: {curation.strategy: random, augmentation.policy: none}
          Age only: {curation.strategy: age_only, augmentation.policy: none}
          Balanced: {augmentation.policy: none}
      baseline: Random
      columns: [test.mae, balanced_test.mae, FG-NET.mae, test.ethnicity_score, test.gender_score, test.ethnicity_gap, test.gender_gap]
      paper:
        None: {test.mae: 5.05, test.ethnicity_score: 23.38, test.gender_score: 61.25}
        Random: {test.mae: 4.03, test.ethnicity_score: 50.25, test.gender_score: 76.5}
        Age only: {test.mae: 4.06, test.ethnicity_score: 63.5, test.gender_score: 78.5}
        Balanced: {test.mae: 4.0, test.ethnicity_score: 67.5, test.gender_score: 81.0}
    table_3:
      title: "Table 3: the filter on augmentations"
      note: The paper's MAE is on CACD. The tails hold a tenth of the candidates, so that row adds half as many images.
      grid:
        LLR quantiles:
          No augmentation: {augmentation.policy: none}
          0.00-1.00: {augmentation.quantiles: [[0, 1]]}
          0.05-1.00: {augmentation.quantiles: [[0.05, 1]]}
          0.05-0.95: {augmentation.quantiles: [[0.05, 0.95]]}
          Tails only: {augmentation.quantiles: [[0, 0.05], [0.95, 1]]}
      columns: [FG-NET.mae, test.mae, test.ethnicity_score, test.gender_score, test.ethnicity_gap, test.gender_gap]
      paper:
        No augmentation: {FG-NET.mae: 4.77, test.ethnicity_score: 70.5, test.gender_score: 81.0}
        0.00-1.00: {FG-NET.mae: 4.65, test.ethnicity_score: 69.0, test.gender_score: 75.0}
        0.05-1.00: {FG-NET.mae: 4.53, test.ethnicity_score: 73.5, test.gender_score: 80.0}
        0.05-0.95: {FG-NET.mae: 4.64, test.ethnicity_score: 69.5, test.gender_score: 78.0}
        Tails only: {FG-NET.mae: 4.62, test.ethnicity_score: 67.0, test.gender_score: 80.0}
