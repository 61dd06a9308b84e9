defaults: [shared/pretrained@_here_, _self_]
architecture: vit_base_patch16_224
repository: google/vit-base-patch16-224
options: {norm_eps: 1.0e-12}
resize: null
interpolation: bilinear
mean: [0.5, 0.5, 0.5]
std: [0.5, 0.5, 0.5]
