"""A ReLU perceptron's layers as one operation, three times over: in torch, in C and in Triton.

Each maps (inputs [Q, k, M], weights [P, k, H], biases [P, h, H]) to logits [P, h, K, M], in float32. Those
are P first layers, each with h biases, on M columns of inputs that P / Q of them in a row share. The other
layers are the same for all, and are given to the constructor as (weight [out, in], bias [out]) pairs.
"""
