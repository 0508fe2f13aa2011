Collections:
  - Name: LWS
    README: configs/lws/README.md

Models:
  - Name: lws_resnet18_cifar10-id
    In Collection: LWS
    Config: configs/lws/lws_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: lws_resnet18_fashion-mnist-id
    In Collection: LWS
    Config: configs/lws/lws_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: lws_small-cnn_fashion-mnist-id
    In Collection: LWS
    Config: configs/lws/lws_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
