// Each kernel writes row `r` of its results at out[r * n + i].
#define INDEX unsigned i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return; unsigned r = 0
#define ROW(value) out[r++ * n + i] = (value)

extern "C" __global__ void functions(const float* __restrict__ a, const float* __restrict__ b, float* out, unsigned n) {
    INDEX;
    float x = a[i], y = b[i];
    ROW(expf(x)); ROW(logf(x)); ROW(tanhf(x)); ROW(erff(x)); ROW(powf(x, y)); ROW(sinf(x)); ROW(cosf(x));
    ROW(tanf(x)); ROW(log1pf(x)); ROW(expm1f(x)); ROW(atanf(x)); ROW(rsqrtf(x)); ROW(exp2f(x));
}

extern "C" __global__ void exact(const float* __restrict__ a, const float* __restrict__ b, float* out, unsigned n) {
    INDEX;
    float x = a[i], y = b[i];
    ROW(x + y); ROW(x - y); ROW(x * y); ROW(x / y); ROW(1.0f / x); ROW(fmaf(x, y, x)); ROW(sqrtf(x));
    ROW(floorf(x)); ROW(ceilf(x)); ROW(rintf(x)); ROW(truncf(x)); ROW(roundf(x)); ROW(fmodf(x, y));
    ROW(fabsf(x)); ROW(-x); ROW(fminf(x, y)); ROW(fmaxf(x, y)); ROW(copysignf(x, y));
    ROW(x < y ? x : 2.0f); ROW(!(x >= y)); ROW(isnan(x)); ROW((float)(int)x); ROW((float)(long long)x);
    ROW((float)(unsigned)x); ROW((float)((double)x / (double)y + 0.1)); ROW(__saturatef(x));
    unsigned short half;
    float back;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    asm("cvt.f32.f16 %0, %1;" : "=f"(back) : "h"(half));
    ROW(back);
}

extern "C" __global__ void directed(const float* a, const float* b, float* out, unsigned n) {
    INDEX;
    float x = a[i], y = b[i];
    ROW(__fmaf_rd(x, y, 1.0f)); ROW(__fmaf_ru(x, y, 1.0f)); ROW(__fmaf_rz(x, y, 1.0f));
}

#define INTEGERS(name, T, U) \
extern "C" __global__ void name(const T* __restrict__ a, const T* __restrict__ b, T* out, unsigned n) { \
    INDEX; \
    T x = a[i], y = b[i]; \
    bool divides = y != 0 && y != (T)-1; \
    ROW((U)x + (U)y); ROW((U)x - (U)y); ROW((U)x * (U)y); ROW(divides ? x / y : 0); ROW(divides ? x % y : 0); \
    ROW(x / 7); ROW(x % 12); ROW(x < y ? x : y); ROW(x > y ? x : y); ROW(x & y); ROW(x | ~y); ROW(x ^ y); \
    ROW((U)x << (y & 31)); ROW(x >> (y & 31)); ROW((x >> 5) & 63); ROW((signed char)x); ROW((unsigned short)x); \
    ROW((short)x / 3); ROW((x <= y) != (x > 3)); ROW(__popcll((U)x)); ROW(__clz((int)x)); ROW((T)((float)x * 0.5f)); \
}
INTEGERS(int32, int, unsigned)
INTEGERS(uint32, unsigned, unsigned)
INTEGERS(int64, long long, unsigned long long)

#define DOT(opcode) { int d; asm(opcode " %0, %1, %2, 7;" : "=r"(d) : "r"(a[i]), "r"(b[i])); ROW(d); }
extern "C" __global__ void dots(const int* a, const int* b, int* out, unsigned n) {
    INDEX;
    DOT("dp2a.lo.u32.u32") DOT("dp2a.hi.s32.u32") DOT("dp4a.u32.s32") DOT("dp4a.s32.s32")
}

extern "C" __global__ void bools(const bool* __restrict__ a, const unsigned char* b, bool* out, unsigned n) {
    INDEX;
    ROW(a[i] && b[i] > 100); ROW(a[i] != (b[i] & 1));
}

__constant__ int primes[4] = {2, 3, 5, -7};
__device__ const float halves[3] = {0.5f, 1.5f, -2.5f};

extern "C" __global__ void tables(const int* a, const int* b, int* out, unsigned n) {
    INDEX;
    int local[16];
    for (int j = 0; j < 16; j++) local[(j + a[i]) & 15] = j;
    ROW(local[b[i] & 15]); ROW(primes[a[i] & 3]); ROW((int)(2.0f * halves[(unsigned)b[i] % 3]));
}
