_base_ = '../proden/proden_small-cnn_fashion-mnist-id.py'

model = dict(method=dict(type='RC'))
