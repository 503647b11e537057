extern "C" __global__ void axpy_short(const float* x, const float* y, float* z, unsigned n, float alpha) {
    unsigned i = threadIdx.x;
    if (i < n) z[i] = alpha * x[i] + y[i];
}

// The grid may be too short to cover `n`, so each thread strides over it.
extern "C" __global__ void axpy_long(const float* x, const float* y, float* z, unsigned n, float alpha) {
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        z[i] = alpha * x[i] + y[i];
    }
}
