# Pretrains the models that the other experiments fine-tune. Run this first.
extends: ../paper.yaml
data: [{path: data/IMDB-WIKI, name: IMDB-WIKI}]
models: [all_data]
groups: [gender]
curation: {groups: [], only: {}}
sweep:
  save_models: true
  grid:
    training.backbone: [alexnet, vgg16.tv_in1k, resnet50.a1_in1k, densenet121.tv_in1k]
