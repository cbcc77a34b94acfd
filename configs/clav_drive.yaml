# A small C-LaV on your own drive (--data.root) in severe simulated weather, for two CPU cores.
# A drive has few places, so the head starts from simulation.
model:
  class_path: placerec.methods.clav.Clav
  init_args:
    bev: {upright: true, size: 112, reach: 35.0}
    encoder: {size: small, blocks: 2, bfloat16: true}
    denoiser: {width: 96, blocks: 2, heads: 3, residual_scale: 0.5}
    head: {hidden: 128, clusters: 96, features: 96}
    objective: {chunk_size: 64}
    optimization: {learning_rate: 0.00015, start_from: pretrained_clav}
data:
  class_path: datamodules.drive.DriveDataModule
  init_args:
    weather: {rain: extreme, fog: moderate, snow: extreme}
    sampling: {places: 16, positives: 1, batches_per_epoch: 100, variants: 4}
    augmentation: {shift: 2, dropout: 0.2}
    batch_size: 64
trainer:
  max_epochs: 1
