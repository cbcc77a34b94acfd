# The whole of BEVPlace++ on ready-made images of 151 pixels, with a training that is short enough for a CPU.
model:
  class_path: placerec.methods.bevplace.BevPlace
  init_args:
    bev: {size: 153}
data:
  class_path: datamodules.kitti_bev.KittiBevDataModule
  init_args:
    labels: {radius: 5.0, negative_radius: 7.0}
    sampling: {places: 8, positives: 1, batches_per_epoch: 100}
    augmentation: {yaw: 180}
    batch_size: 4
trainer:
  max_epochs: 1
