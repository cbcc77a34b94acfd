# C-LaV on Haomo, in simulated weather. The paper has no figures for it.
model:
  class_path: placerec.methods.clav.Clav
data:
  class_path: datamodules.haomo.HaomoDataModule
  init_args:
    query_stride: 1
    spacing: 3.0
    labels: {radius: 10.0, negative_radius: 50.0, min_overlap: null}
    truth: {radius: 10.0, min_overlap: null}
    weather: {rain: heavy, fog: moderate, snow: heavy}
    sampling: {places: 64, positives: 3}
trainer:
  max_epochs: 100
