# Six cameras under LCPR's split: train and validate on BS, test on BS, SON and SQ.
model:
  class_path: placerec.methods.vggt_mpr.VggtMpr
  init_args:
    images:
      cameras: [CAM_FRONT, CAM_FRONT_RIGHT, CAM_BACK_RIGHT, CAM_BACK, CAM_BACK_LEFT, CAM_FRONT_LEFT]
      height: 294
data:
  class_path: datamodules.nuscenes.NuScenesDataModule
  init_args:
    sampling: {places: 12, positives: 2}
    batch_size: 4
    num_workers: 3  # each keeps two batches of over 0.1 GB in shared memory
trainer:
  max_epochs: 20
