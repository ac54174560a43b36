// Activation functions.
#pragma once

#include "common.cuh"

// The variants must be in the same order as those of `Activation` in `src/ops/elementwise.rs`.
enum class Activation : u32 { None, Relu, Gelu, GeluTanh };

// Every activation has the form `x * gate(x)`. Returns the gate and its derivative.
DEVICE float2 compute_gate(Activation activation, float x) {
    constexpr float FRAC_1_SQRT_2 = 0.70710678f, FRAC_1_SQRT_2PI = 0.39894228f;
    constexpr float LINEAR = 4.0f * FRAC_1_SQRT_2PI, CUBIC = 0.044715f * LINEAR;
    switch (activation) {
    case Activation::Relu:
        return {x > 0.0f ? 1.0f : 0.0f, 0.0f};
    case Activation::Gelu:
        return {0.5f + 0.5f * erff(x * FRAC_1_SQRT_2), FRAC_1_SQRT_2PI * expf(-0.5f * x * x)};
    case Activation::GeluTanh: {
        float sigmoid = 1.0f / (1.0f + expf(-x * (LINEAR + CUBIC * x * x)));
        return {sigmoid, sigmoid * (1.0f - sigmoid) * (LINEAR + 3.0f * CUBIC * x * x)};
    }
    default:
        return {1.0f, 0.0f};
    }
}

// The ReLU propagates NaN, which `fmaxf` would replace with 0.
DEVICE float apply_activation(Activation activation, float x) {
    return activation == Activation::Relu ? (x < 0.0f ? 0.0f : x) : x * compute_gate(activation, x).x;
}
