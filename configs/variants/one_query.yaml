# OverlapTransformer's official training: a step is one query with up to 6 positives and 6 negatives.
model:
  init_args:
    optimization: {learning_rate: 5.0e-6, schedule: step}
data:
  init_args:
    sampling: {one_query: true, positives: 6}
trainer:
  precision: 32-true
