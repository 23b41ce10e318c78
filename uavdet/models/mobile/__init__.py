"""A pretrained MobileNetV4 under a light pyramid. ReLU throughout, which int8 convolutions fuse."""
