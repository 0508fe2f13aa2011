Collections:
  - Name: PaPi
    README: configs/papi/README.md

Models:
  - Name: papi_resnet18_cifar10-id
    In Collection: PaPi
    Config: configs/papi/papi_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: papi_resnet18_fashion-mnist-id
    In Collection: PaPi
    Config: configs/papi/papi_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: papi_small-cnn_fashion-mnist-id
    In Collection: PaPi
    Config: configs/papi/papi_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
