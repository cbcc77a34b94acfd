# BEVPlace++ at its authors' size, under our usual protocol for nuScenes. It needs a GPU.
model:
  class_path: placerec.methods.bevplace.BevPlace
data:
  class_path: datamodules.nuscenes.NuScenesDataModule
  init_args:
    sampling: {places: 4, positives: 1, mined_negatives: 10}
    augmentation: {yaw: 180}
trainer:
  max_epochs: 40
