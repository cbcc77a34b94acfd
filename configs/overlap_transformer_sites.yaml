# The training of the weights that overlap_transformer_drive starts from, on simulated sites alone.
model:
  class_path: placerec.methods.overlap_transformer.OverlapTransformer
  init_args:
    image: {upright: true, height: 16, width: 60}
    network: {token_width: 48, feature_width: 64, clusters: 16, batch_norm: true}
    optimization: {learning_rate: 0.005, weight_decay: 0.05}
    margin: 0.3
    hard_negatives: 4
data:
  class_path: datamodules.sites.SitesDataModule
  init_args:
    labels: {radius: 4.0, negative_radius: 6.0}
    sampling: {places: 16, positives: 3, batches_per_epoch: 1000}
    batch_size: 64
trainer:
  max_epochs: 4
