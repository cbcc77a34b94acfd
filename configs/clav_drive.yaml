# A small C-LaV on your own drive (--data.root) in severe simulated weather, for two CPU cores.
model:
  class_path: placerec.methods.clav.Clav
  init_args:
    bev: {size: 112, reach: 30.0, floor: -0.5, ceiling: 6.0, saturation: 4}
    encoder: {size: small, blocks: 6, bfloat16: true}
    denoiser: {width: 96, blocks: 2, heads: 3, residual_scale: 0.5}
    head: {hidden: 128, clusters: 32, features: 64}
    objective: {chunk_size: 64}
    optimization: {learning_rate: 0.002}
data:
  class_path: datamodules.drive.DriveDataModule
  init_args:
    weather: {rain: extreme, fog: extreme, snow: extreme}
    sampling: {places: 32, positives: 1, batches_per_epoch: 150, variants: 4}
    augmentation: {tilt: 3, shift: 2, dropout: 0.2}
    batch_size: 64
trainer:
  max_epochs: 2
