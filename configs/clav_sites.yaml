# The training of the head that clav_drive starts from, on simulated sites alone.
model:
  class_path: placerec.methods.clav.Clav
  init_args:
    bev: {upright: true, size: 112, reach: 35.0}
    encoder: {size: small, blocks: 2, bfloat16: true}
    denoiser: {kind: none}
    head: {hidden: 128, clusters: 96, features: 96}
    objective: {chunk_size: 64}
    optimization: {learning_rate: 0.002}
data:
  class_path: datamodules.sites.SitesDataModule
  init_args:
    training_sites: 500
    evaluation_sites: 20
    labels: {radius: 4.0, negative_radius: 6.0}
    sampling: {places: 12, positives: 3, batches_per_epoch: 1200}
    batch_size: 64
trainer:
  max_epochs: 1
