# Overlap as the paper defines it: divided by the smaller count of valid pixels, with no 30 m gate.
# Two scans that reach 80 m cannot overlap from more than 160 m apart.
data:
  init_args:
    labels: {radius: 160.0, negative_radius: null, min_overlap: 0.3, denominator: smaller}
    truth: {radius: 160.0, min_overlap: 0.3, denominator: smaller}
