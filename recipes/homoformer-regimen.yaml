# HomoFormer's official regimen, for the homoformer and pf presets, at the 400 epochs that the PF paper uses on ISTD+.
# 0.0125 of the run is 5 epochs. The official code's own default is 600 epochs.
epochs: 400
stages:
  - {until: 1, size: [384, 384], batch_size: 8}
learning_rate: 2e-4
warmup_until: 0.0125
decay_from: 0.0125
mixup_from: 0.0125
loss: {clamp: true}
