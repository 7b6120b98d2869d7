# The base settings of the paper's experiments. The other files here extend it.
# Paths are relative to the working directory: link your datasets under data/, or override them.
extends: ../paper.yaml
data:
  - {path: data/APPA-REAL, name: APPA-REAL}
  - {path: data/MegaAge-Asian, name: MegaAge-Asian}
  - {path: data/MORPH-2, name: MORPH-2}
  - {path: data/UTKFace, name: UTKFace}
cache: runs/paper_cache
# The paper's ethnicity score compares three groups. Other faces count toward the MAE.
vocabulary:
  ethnicity: {indian: null, hispanic: null, other: null}
training:
  start_from: runs/pretrain_imdb_wiki/models/{backbone}
sweep:
  seeds: [0, 1, 2]
