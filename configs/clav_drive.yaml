# A small C-LaV
model:
  class_path: placerec.methods.clav.Clav
  init_args:
    bev: {size: 126, reach: 36.0, floor: -1.4, ceiling: 8.0, saturation: 8}
    encoder: {size: small, blocks: 3, bfloat16: true}
    denoiser: {width: 96, blocks: 2, heads: 3, residual_scale: 0.5}
    head: {hidden: 128, clusters: 32, features: 64}
    objective: {chunk_size: 64}
    optimization: {learning_rate: 0.002}
data:
  class_path: datamodules.drive.DriveDataModule
  init_args:
    weather: {rain: heavy, fog: heavy, snow: heavy}
    sampling: {places: 32, positives: 1, batches_per_epoch: 100}
trainer:
  max_epochs: 2
