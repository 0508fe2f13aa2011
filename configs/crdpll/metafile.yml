Collections:
  - Name: CRDPLL
    README: configs/crdpll/README.md

Models:
  - Name: crdpll_resnet18_cifar10-id
    In Collection: CRDPLL
    Config: configs/crdpll/crdpll_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: crdpll_resnet18_fashion-mnist-id
    In Collection: CRDPLL
    Config: configs/crdpll/crdpll_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: crdpll_small-cnn_fashion-mnist-id
    In Collection: CRDPLL
    Config: configs/crdpll/crdpll_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
