# BEVPlace++ at its authors' size, under our usual protocol for Ford Campus. It needs a GPU.
model:
  class_path: placerec.methods.bevplace.BevPlace
data:
  class_path: datamodules.ford.FordDataModule
  init_args:
    labels: {radius: 5.0, negative_radius: 7.0, min_overlap: null}
    sampling: {places: 4, positives: 1, mined_negatives: 10}
    augmentation: {yaw: 180}
trainer:
  max_epochs: 40
