Collections:
  - Name: RECORDS
    README: configs/records/README.md

Models:
  - Name: records_resnet18_cifar10-id
    In Collection: RECORDS
    Config: configs/records/records_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: records_resnet18_cifar10-uniform
    In Collection: RECORDS
    Config: configs/records/records_resnet18_cifar10-uniform.py
    Metadata:
      Training Data: CIFAR-10
  - Name: records_resnet18_fashion-mnist-id
    In Collection: RECORDS
    Config: configs/records/records_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: records_small-cnn_fashion-mnist-id
    In Collection: RECORDS
    Config: configs/records/records_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
