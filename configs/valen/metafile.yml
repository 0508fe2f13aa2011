Collections:
  - Name: VALEN
    README: configs/valen/README.md

Models:
  - Name: valen_resnet18_cifar10-id
    In Collection: VALEN
    Config: configs/valen/valen_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: valen_resnet18_fashion-mnist-id
    In Collection: VALEN
    Config: configs/valen/valen_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: valen_small-cnn_fashion-mnist-id
    In Collection: VALEN
    Config: configs/valen/valen_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
