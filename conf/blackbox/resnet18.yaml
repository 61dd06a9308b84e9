defaults: [shared/pretrained@_here_, _self_]
architecture: resnet18
repository: timm/resnet18.a1_in1k
resize: 235
interpolation: bicubic
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
