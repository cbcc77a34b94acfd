# The training sequences that OverlapTransformer's paper names. Its released config leaves out 10.
data:
  init_args:
    train: [3, 4, 5, 6, 7, 8, 9, 10]
