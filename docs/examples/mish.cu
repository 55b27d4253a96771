// Mish, and its gradient, for f32 and f64.
template <typename T> T mish(T x) { return x * tanh(log1p(exp(x))); }

template <typename T> T mish_backward(T dy, T x) {
    T t = tanh(log1p(exp(x)));
    return dy * (t + x * (1 - t * t) / (1 + exp(-x)));
}
