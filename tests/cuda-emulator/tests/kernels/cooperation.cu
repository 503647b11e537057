extern "C" __global__ void __launch_bounds__(256) matmul(const float* __restrict__ a, const float* __restrict__ b, float* c, unsigned n) {
    __shared__ __align__(16) float left[16][64], right[16][64];
    unsigned x = threadIdx.x % 16, y = threadIdx.x / 16, row = blockIdx.y * 64, column = blockIdx.x * 64;
    float sums[4][4] = {};
    for (unsigned start = 0; start < n; start += 16) {
        for (unsigned j = 0; j < 4; j++) left[x][y * 4 + j] = a[(row + y * 4 + j) * n + start + x];
        *(float4*)&right[y][x * 4] = *(const float4*)&b[(start + y) * n + column + x * 4];
        __syncthreads();
        for (unsigned k = 0; k < 16; k++)
            for (unsigned i = 0; i < 4; i++)
                for (unsigned j = 0; j < 4; j++) sums[i][j] = fmaf(left[k][y * 4 + i], right[k][x * 4 + j], sums[i][j]);
        __syncthreads();
    }
    for (unsigned i = 0; i < 4; i++)
        *(float4*)&c[(row + y * 4 + i) * n + column + x * 4] = make_float4(sums[i][0], sums[i][1], sums[i][2], sums[i][3]);
}

// Lanes loop for different times, and must meet again for the shuffles and the barrier.
extern "C" __global__ void collatz(unsigned* out) {
    extern __shared__ unsigned partial[];
    unsigned steps = 0;
    for (unsigned x = threadIdx.x + 1; x != 1; steps++) {
        if (x & 1) x = 3 * x + 1; else x /= 2;
    }
    for (int distance = 16; distance > 0; distance /= 2) steps += __shfl_xor_sync(~0u, steps, distance);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = steps;
    __syncthreads();
    unsigned total = 0;
    for (unsigned warp = 0; warp < blockDim.x / 32; warp++) total += partial[warp];
    out[threadIdx.x] = total;
}

extern "C" __global__ void exchanges(unsigned* out) {
    __shared__ unsigned ring[32];
    unsigned lane = threadIdx.x, value = lane * 10;
    out[lane] = __shfl_up_sync(~0u, value, 3);
    out[32 + lane] = __shfl_down_sync(~0u, value, 3, 8);
    out[64 + lane] = __shfl_sync(~0u, value, 2, 16);
    out[96 + lane] = __ballot_sync(~0u, lane % 3 == 0);
    out[128 + lane] = __any_sync(~0u, lane == 5) + 2 * __all_sync(~0u, lane < 31);
    ring[lane] = value;
    __syncwarp();
    out[160 + lane] = ring[(lane + 1) % 32];
    out[192 + lane] = __syncthreads_count(lane < 7);
}

extern "C" __global__ void atomics(unsigned* out) {
    __shared__ unsigned count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    atomicAdd(&count, 1);
    __syncthreads();
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (threadIdx.x == 0) atomicAdd(out, count);
    atomicMax(out + 1, i);
    atomicMin((int*)out + 2, -(int)i);
    atomicOr(out + 3, 1u << i % 7);
    atomicAdd((float*)out + 4, 0.5f);
    if (atomicCAS(out + 5, 0, 9) == 0) atomicExch(out + 6, 4);
}
