model:
  class_path: polar_net.PolarNet
  init_args:
    optimization: {learning_rate: 0.003}
data:
  class_path: datamodules.demo.DemoDataModule
  init_args:
    sampling: {places: 32, positives: 1, batches_per_epoch: 100}
    augmentation: {yaw: 180, shift: 2}
trainer:
  max_epochs: 2
