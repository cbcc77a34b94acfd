# The front camera: train in clear weather, test in rain and snow.
model:
  class_path: placerec.methods.vggt_mpr.VggtMpr
  init_args:
    images:
      cameras: [camera]
      height: 434
data:
  class_path: datamodules.boreas.BoreasDataModule
  init_args:
    sampling: {places: 32, positives: 2}
trainer:
  max_epochs: 20
