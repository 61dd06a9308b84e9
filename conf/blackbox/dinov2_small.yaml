defaults: [shared/pretrained@_here_, _self_]
architecture: vit_small_patch14_dinov2
repository: facebook/dinov2-small
resize: 256
interpolation: bicubic
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
