model:
  class_path: placerec.methods.training_free_module.TrainingFree
data:
  class_path: datamodules.kitti_bev.KittiBevDataModule
  init_args:
    test: [0, 5, 6]
