defaults: [shared/pretrained@_here_, _self_]
architecture: vit_tiny_patch16_224
repository: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k
resize: 248
interpolation: bicubic
mean: [0.5, 0.5, 0.5]
std: [0.5, 0.5, 0.5]
