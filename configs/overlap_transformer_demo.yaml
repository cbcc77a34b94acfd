# A small OverlapTransformer on simulated towns. It trains in about a minute on two CPU cores.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {width: 90, values: log}
    network: {token_width: 64, feature_width: 128, clusters: 32, batch_norm: true}
    optimization: {learning_rate: 0.003}
data:
  class_path: datamodules.demo.DemoDataModule
  init_args:
    sampling: {places: 32, positives: 1, batches_per_epoch: 100}
    augmentation: {yaw: 180, shift: 2, stretch: 0.15}
    batch_size: 64
trainer:
  max_epochs: 8
