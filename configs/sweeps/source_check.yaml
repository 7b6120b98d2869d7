# Section 4.6: trains a classifier to predict the source dataset of a preprocessed face.
extends: pool.yaml
models: [curated]
training: {start_from: null, epochs: 5}
sweep:
  tables:
    sources:
      title: "Section 4.6: balanced accuracy of telling the sources apart, in percent"
      note: The paper reports that its classifier could not, and gives no figure.
      predict: source
      grid:
        Trained on:
          Every face: {models: [all_data]}
          Curated faces: {}
