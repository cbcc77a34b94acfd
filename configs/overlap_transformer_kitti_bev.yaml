# The model of overlap_transformer_drive, on ready-made BEV images.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {upright: true, height: 16, width: 60, max_range: 60.0}
    network: {token_width: 48, feature_width: 64, clusters: 16, batch_norm: true}
    optimization: {learning_rate: 0.0005, weight_decay: 0.05, start_from: pretrained_overlap_transformer}
    margin: 0.3
    hard_negatives: 4
data:
  class_path: datamodules.kitti_bev.KittiBevDataModule
  init_args:
    labels: {radius: 4.0, negative_radius: 6.0}
    sampling: {places: 32, positives: 1, batches_per_epoch: 100}
    augmentation: {yaw: 180, shift: 2}
    batch_size: 64
trainer:
  max_epochs: 2
