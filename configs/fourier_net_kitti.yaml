# With --ckpt_path pretrained, `test` scores the shipped weights and `fit` fine-tunes them.
model:
  class_path: placerec.methods.fourier_net.FourierNet
data:
  class_path: datamodules.kitti.KittiDataModule
  init_args:
    labels: {radius: 9.0, negative_radius: 9.0, min_overlap: null}
    sampling: {places: 16, positives: 3, batches_per_epoch: 100}
    augmentation: {yaw: 180, shift: 2, dropout: 0.3, occlusion: 30}
    batch_size: 64
trainer:
  max_epochs: 20
