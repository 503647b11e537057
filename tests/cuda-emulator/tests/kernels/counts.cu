// Lane `l` loads element `places[l]` of global and of shared memory, and stores to a place of its own
// that lies in the same banks.
#define MOVE(name, T) \
extern "C" __global__ void name(const unsigned* places, const T* from, T* to) { \
    __shared__ T table[1056], copies[32][128 / sizeof(T)]; \
    unsigned lane = threadIdx.x, place = places[lane], per_row = 128 / sizeof(T); \
    for (unsigned i = lane; i < 1056; i += 32) table[i] = T{}; \
    copies[lane][place % per_row] = from[place]; \
    __syncthreads(); \
    to[lane] = table[place]; \
    asm volatile("" :: "l"(copies) : "memory"); \
}
MOVE(move4, float)
MOVE(move8, double)
MOVE(move16, float4)
