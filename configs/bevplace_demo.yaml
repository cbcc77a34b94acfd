# BEVPlace++ on simulated towns, with a coarse BEV and a short training that suit a CPU.
model:
  class_path: placerec.methods.bevplace.BevPlace
  init_args:
    bev: {size: 97, voxel: 0.6}
data:
  class_path: datamodules.demo.DemoDataModule
  init_args:
    sampling: {places: 8, positives: 1, batches_per_epoch: 100}
    augmentation: {yaw: 180, shift: 2}
    batch_size: 8
trainer:
  max_epochs: 1
