# The training of the shipped weights, on simulated sites alone.
model:
  class_path: placerec.methods.fourier_net.FourierNet
  init_args:
    optimization: {learning_rate: 0.01, weight_decay: 0.02}
data:
  class_path: datamodules.sites.SitesDataModule
  init_args:
    sampling: {places: 24, positives: 3, batches_per_epoch: 400}
    batch_size: 64
trainer:
  max_epochs: 4
