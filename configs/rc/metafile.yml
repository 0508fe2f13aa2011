Collections:
  - Name: RC
    README: configs/rc/README.md

Models:
  - Name: rc_resnet18_cifar10-id
    In Collection: RC
    Config: configs/rc/rc_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: rc_resnet18_fashion-mnist-id
    In Collection: RC
    Config: configs/rc/rc_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: rc_small-cnn_fashion-mnist-id
    In Collection: RC
    Config: configs/rc/rc_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
