model:
  class_path: placerec.methods.scan_context_module.ScanContext
  init_args:
    max_range: 30.0  # The images reach no farther. Their densities stand in for heights.
data:
  class_path: datamodules.kitti_bev.KittiBevDataModule
  init_args:
    test: [0, 5, 6]
