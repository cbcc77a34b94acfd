# C-LaV's encoder and head on ready-made BEV images, at a size for two CPU cores. There is no weather to remove.
model:
  class_path: placerec.methods.clav.Clav
  init_args:
    bev: {size: 154}
    encoder: {size: small, blocks: 6, bfloat16: true}
    denoiser: {kind: none}
    head: {hidden: 128}
    objective: {chunk_size: 64}
    optimization: {learning_rate: 0.001}
data:
  class_path: datamodules.kitti_bev.KittiBevDataModule
  init_args:
    sampling: {places: 32, positives: 1, batches_per_epoch: 100}
trainer:
  max_epochs: 2
