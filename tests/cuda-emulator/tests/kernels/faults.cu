extern "C" __global__ void fill(unsigned* out, unsigned value) { out[blockIdx.x * blockDim.x + threadIdx.x] = value; }

extern "C" __global__ void increment(const unsigned* in, unsigned* out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i] = in[i] + 1;
}

extern "C" __global__ void fill_bytes(unsigned char* out, unsigned stride, unsigned value) { out[threadIdx.x * stride] = value; }

extern "C" __global__ void raise(unsigned* word, unsigned value) { atomicMax(word, value); }

// The barriers run only where their bits are set.
extern "C" __global__ void reverse(unsigned* out, unsigned barriers) {
    __shared__ unsigned tile[64];
    tile[threadIdx.x] = 0;
    __syncthreads();
    for (unsigned round = 0; round < 2; round++) {
        tile[threadIdx.x] = threadIdx.x + round;
        if (barriers & 1) __syncthreads();
        out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
        if (barriers & 2) __syncthreads();
    }
}

extern "C" __global__ void peek_shared(unsigned* out, unsigned index) {
    extern __shared__ unsigned words[];
    words[0] = 1;
    *out = words[index];
}

extern "C" __global__ void split_barrier(unsigned* out) {
    if (threadIdx.x < 16) {
        out[threadIdx.x] = 1;
        asm volatile("bar.sync 0; // one");
        out[threadIdx.x] += 2;
    } else {
        asm volatile("bar.sync 0; // another");
    }
}

extern "C" __global__ void shuffle_from_absent_lane(unsigned* out) {
    if (threadIdx.x < 16) out[threadIdx.x] = __shfl_xor_sync(0xffff, threadIdx.x, 16);
}

extern "C" __global__ void __launch_bounds__(64) bounded(unsigned* out) { *out = 1; }

extern "C" __global__ void trap() { __trap(); }
