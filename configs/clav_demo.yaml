# A small C-LaV on simulated towns in severe simulated weather, for two CPU cores.
model:
  class_path: placerec.methods.clav.Clav
  init_args:
    # What stands below the sensor is mostly ground and parked cars.
    bev: {size: 112, reach: 40.0, floor: 0.0, ceiling: 6.0, saturation: 4}
    encoder: {size: small, blocks: 6, bfloat16: true}
    denoiser: {width: 96, blocks: 2, heads: 3, residual_scale: 0.5}
    head: {hidden: 128, clusters: 32, features: 64}
    objective: {chunk_size: 64}
    optimization: {learning_rate: 0.002}
data:
  class_path: datamodules.demo.DemoDataModule
  init_args:
    spacing: 3.0
    weather: {rain: extreme, fog: heavy, snow: extreme}
    sampling: {places: 32, positives: 1, batches_per_epoch: 200}
    batch_size: 64
trainer:
  max_epochs: 2
