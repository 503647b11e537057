extern "C" __global__ void rows(
    const int* x, unsigned height, unsigned width, unsigned row_stride, unsigned column_stride,
    float* mirrored, int* sums, long long wide, int* count, int* copy, int narrow, float scale) {
    extern __shared__ int partial[];
    unsigned row = blockIdx.y;
    int sum = 0;
    for (unsigned i = threadIdx.x; i < width; i += TILE) {
        sum += copy[row * width + i] = x[row * row_stride + i * column_stride];
    }
    partial[threadIdx.x] = sum;
    __syncthreads();
    for (unsigned i = threadIdx.x; i < width; i += TILE) {
        mirrored[row * width + i] = scale * copy[row * width + width - 1 - i];
    }
    if (threadIdx.x == 0) {
        for (unsigned i = 0; i < TILE; i++) sums[row] += partial[i];
        atomicAdd(count, (int)(wide >> 32) * narrow + height);
    }
}
