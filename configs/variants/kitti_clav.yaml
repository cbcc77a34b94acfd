# C-LaV's KITTI split: test on the first fifth of each path, train on the rest. Add clav_protocol for its distances.
data:
  init_args:
    protocol: clav
    test: [1, 2, 4, 8, 9, 10]
    train: [1, 2, 4, 8, 9, 10]
    validation: [0]
