Collections:
  - Name: D2CNN-style
    README: configs/d2cnn/README.md

Models:
  - Name: d2cnn_resnet18_cifar10-id
    In Collection: D2CNN-style
    Config: configs/d2cnn/d2cnn_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: d2cnn_resnet18_fashion-mnist-id
    In Collection: D2CNN-style
    Config: configs/d2cnn/d2cnn_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: d2cnn_small-cnn_fashion-mnist-id
    In Collection: D2CNN-style
    Config: configs/d2cnn/d2cnn_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
