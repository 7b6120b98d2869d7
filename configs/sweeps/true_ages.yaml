# Tables 1, 2 and 3 with the default network and recipe, on datasets that need no paid license.
# Curation, the filter and the score are the paper's. All-Age-Faces replaces MegaAge-Asian, WIKI
# replaces CACD, and MORPH-2 is omitted.
data:
  - {path: data/UTKFace, name: UTKFace}
  - {path: data/APPA-REAL, name: APPA-REAL}
  - {path: data/All-Age-Faces, name: All-Age-Faces}
models: [augmented]
# With a margin, the UTKFace model would train on padding and be tested on real context.
faces: {margin: 0}
# The paper compares three ethnicities. All-Age-Faces has no ethnicity label, so `curation.only`
# would exclude all of it. Without that setting, Algorithm 2 samples the unlabeled faces, which
# include UTKFace's Indian and Other, as a fourth group that does not affect the floor or the cap.
vocabulary:
  ethnicity: {indian: null, other: null}
curation:
  groups: [ethnicity]
  ages: all
  small_group_share: 0
augmentation: {candidates_per_face: 0.931, kept_per_face: 0.186, within_age_bands: false}
ood: {covariance: diagonal, unit_length: false}
sweep:
  seeds: [0, 1, 2]
  test_sets:
    - {path: data/AFAD, name: AFAD}
    - {path: data/wiki_crop, name: IMDB-WIKI}
  tables:
    table_1:
      title: "Table 1: cross-evaluation"
      note: >-
        The paper's values for All-Age-Faces are those of MegaAge-Asian, and its other sources
        include MORPH-2.
      grid:
        Trained on: &sources
          UTKFace: {models: [curated], curation.strategy: none, curation.sources: [UTKFace]}
          APPA-REAL: {models: [curated], curation.strategy: none, curation.sources: [APPA-REAL]}
          All-Age-Faces: {models: [curated], curation.strategy: none, curation.sources: [All-Age-Faces]}
      columns: [own_source.mae, other_sources.mae, UTKFace.mae, APPA-REAL.mae, All-Age-Faces.mae,
        AFAD.mae, IMDB-WIKI.mae]
      paper:
        UTKFace: {own_source.mae: 5.23, other_sources.mae: 8.07}
        APPA-REAL: {own_source.mae: 7.27, other_sources.mae: 8.74}
        All-Age-Faces: {own_source.mae: 5.03, other_sources.mae: 9.77}
    table_2:
      title: "Table 2: curation"
      note: >-
        The row None averages the three models of Table 1. The paper's MAE in that row is on each
        model's own source, and ours is on the test split of all three.
      grid:
        Curation:
          None: {mean_over: {Trained on: *sources}}
          Random: {curation.strategy: random, augmentation.policy: none}
          Age only: {curation.strategy: age_only, augmentation.policy: none}
          Balanced: {augmentation.policy: none}
      baseline: Random
      columns: [test.mae, balanced_test.mae, AFAD.mae, IMDB-WIKI.mae, test.ethnicity_score,
        test.gender_score, test.ethnicity_gap, test.gender_gap]
      paper:
        None: {test.mae: 5.05, test.ethnicity_score: 23.38, test.gender_score: 61.25}
        Random: {test.mae: 4.03, test.ethnicity_score: 50.25, test.gender_score: 76.5}
        Age only: {test.mae: 4.06, test.ethnicity_score: 63.5, test.gender_score: 78.5}
        Balanced: {test.mae: 4.0, test.ethnicity_score: 67.5, test.gender_score: 81.0}
    table_3:
      title: "Table 3: the filter on augmentations"
      note: >-
        The paper's values for IMDB-WIKI are those of CACD. The tails hold a tenth of the
        candidates, so that row adds half as many images.
      grid:
        LLR quantiles:
          No augmentation: {augmentation.policy: none}
          0.00-1.00: {augmentation.quantiles: [[0, 1]]}
          0.05-1.00: {augmentation.quantiles: [[0.05, 1]]}
          0.05-0.95: {augmentation.quantiles: [[0.05, 0.95]]}
          Tails only: {augmentation.quantiles: [[0, 0.05], [0.95, 1]]}
      columns: [IMDB-WIKI.mae, AFAD.mae, test.mae, test.ethnicity_score, test.gender_score,
        test.ethnicity_gap, test.gender_gap]
      paper:
        No augmentation: {IMDB-WIKI.mae: 4.77, AFAD.mae: 7.11, test.ethnicity_score: 70.5, test.gender_score: 81.0}
        0.00-1.00: {IMDB-WIKI.mae: 4.65, AFAD.mae: 7.08, test.ethnicity_score: 69.0, test.gender_score: 75.0}
        0.05-1.00: {IMDB-WIKI.mae: 4.53, AFAD.mae: 7.01, test.ethnicity_score: 73.5, test.gender_score: 80.0}
        0.05-0.95: {IMDB-WIKI.mae: 4.64, AFAD.mae: 7.05, test.ethnicity_score: 69.5, test.gender_score: 78.0}
        Tails only: {IMDB-WIKI.mae: 4.62, AFAD.mae: 7.03, test.ethnicity_score: 67.0, test.gender_score: 80.0}
