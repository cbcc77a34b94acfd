# OverlapTransformer's second ground truth for Ford: a match is right within 10 m, whatever the overlap.
data:
  init_args:
    truth: {radius: 10.0, min_overlap: null}
