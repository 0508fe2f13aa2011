Collections:
  - Name: LWC
    README: configs/lwc/README.md

Models:
  - Name: lwc_resnet18_cifar10-id
    In Collection: LWC
    Config: configs/lwc/lwc_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: lwc_resnet18_fashion-mnist-id
    In Collection: LWC
    Config: configs/lwc/lwc_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: lwc_small-cnn_fashion-mnist-id
    In Collection: LWC
    Config: configs/lwc/lwc_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
