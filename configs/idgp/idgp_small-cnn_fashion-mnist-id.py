_base_ = '../proden/proden_small-cnn_fashion-mnist-id.py'

# The paper's 10 epochs of warm-up. Its share of so short a run would be too few.
model = dict(method=dict(type='IDGP', warm_up=10 / 36))
