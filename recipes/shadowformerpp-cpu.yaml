# A short CPU run for the shadowformerpp preset: the paper's model, with fewer steps and smaller images.
steps: 1600
stages:
  - {until: 0.85, size: [112, 112], batch_size: 8}
  - {until: 1, size: [224, 224], batch_size: 8}
learning_rate: 4e-4
warmup_steps: 60
schedule: linear
decay_from: 0.4
save_every: 200
