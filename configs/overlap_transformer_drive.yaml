# A small OverlapTransformer for your own drive (--data.root), which has few places and so needs strong augmentation.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {max_height: 32, max_width: 120, values: log}
    network: {token_width: 64, feature_width: 64, clusters: 64, descriptor_size: 1024, batch_norm: true}
    optimization: {learning_rate: 0.003, weight_decay: 0.1}
    margin: 0.2
    hard_negatives: 2
data:
  class_path: datamodules.drive.DriveDataModule
  init_args:
    sampling: {places: 32, positives: 1, batches_per_epoch: 250}
    augmentation: {yaw: 180, tilt: 4, shift: 2.5, dropout: 0.3, occlusion: 30, stretch: 0.3}
    batch_size: 64
trainer:
  max_epochs: 8
