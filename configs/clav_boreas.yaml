# C-LaV on Boreas, in real rain and snow. The denoiser learns from other adverse drives than those tested.
model:
  class_path: placerec.methods.clav.Clav
data:
  class_path: datamodules.boreas.BoreasDataModule
  init_args:
    adverse: [boreas-2020-12-01-13-26, boreas-2021-07-20-17-33]
    spacing: 3.0
    labels: {radius: 10.0, negative_radius: 50.0, min_overlap: null}
    truth: {radius: 10.0, min_overlap: null}
    sampling: {places: 64, positives: 3}
trainer:
  max_epochs: 100
