_base_ = '../proden/proden_small-cnn_fashion-mnist-id.py'

model = dict(head=dict(type='ABLEHead', temperature=0.1, alpha=1.0))
