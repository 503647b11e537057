// Each kernel writes row `r` of its results at out[r * n + i].
#define INDEX unsigned i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return; unsigned r = 0
#define ROW(value) out[r++ * n + i] = (value)
#define KERNEL(name, T) extern "C" __global__ void name(const T* __restrict__ a, const T* __restrict__ b, T* out, unsigned n)

KERNEL(double_functions, double) {
    INDEX;
    double x = a[i], y = b[i];
    ROW(exp(x)); ROW(log(x)); ROW(tanh(x)); ROW(erf(x)); ROW(pow(x, y)); ROW(sin(x)); ROW(cos(x)); ROW(atan(x));
    ROW(tan(x)); ROW(pow(y, x));
}

KERNEL(exact_doubles, double) {
    INDEX;
    double x = a[i], y = b[i];
    ROW(x + y); ROW(x - y); ROW(x * y); ROW(x / y); ROW(1.0 / x); ROW(fma(x, y, x)); ROW(sqrt(x));
    ROW(floor(x)); ROW(ceil(x)); ROW(rint(x)); ROW(trunc(x)); ROW(fmod(x, y)); ROW(fabs(x)); ROW(-x);
    ROW(x < y ? x : 2.0); ROW((float)x);
    ROW(x == x ? __double2int_rz(x) : 0); ROW(x == x ? __double2uint_rz(x) : 0);
    ROW(x == x ? __double2ll_rz(x) : 0); ROW(x == x ? __double2ull_rz(x) : 0);
}

// The low 16 bits of `a` as a half, and all of them as a double and as integers, rounded to halves.
KERNEL(halves, unsigned long long) {
    INDEX;
    unsigned short half;
    double wide;
    asm("{ cvt.f64.f16 %0, %1; }" : "=d"(wide) : "h"((unsigned short)a[i]));
    ROW(wide == wide ? __double_as_longlong(wide) : 0);
    asm("{ cvt.rn.f16.f64 %0, %1; }" : "=h"(half) : "d"(__longlong_as_double(a[i])));
    ROW(half);
    asm("{ .reg .f16 t; cvt.rn.f16.s32 t, %1; mov.b16 %0, t; }" : "=h"(half) : "r"((int)a[i]));
    ROW(half);
}

#define INTEGERS(name, T, U) \
KERNEL(name, T) { \
    INDEX; \
    T x = a[i], y = b[i]; \
    bool divides = y != 0 && y != (T)-1; \
    unsigned bits = 8 * sizeof(T), by = (U)y % bits; \
    ROW((U)x + (U)y); ROW((U)x - (U)y); ROW((U)x * (U)y); ROW(divides ? x / y : 0); ROW(divides ? x % y : 0); \
    ROW(x / 7); ROW(x % 12); ROW(x < y ? x : y); ROW(x > y ? x : y); ROW(x & ~y); ROW(x ^ y); \
    ROW((U)x << by); ROW(x >> by); ROW((U)y < bits ? x >> y : 0); ROW(x < 0 ? 0 - (U)x : x); \
    ROW(x <= y); ROW((T)((float)x * 0.25f)); ROW((T)((double)x * 0.25)); \
}
INTEGERS(int8, signed char, unsigned)
INTEGERS(uint8, unsigned char, unsigned)
INTEGERS(int16, short, unsigned)
INTEGERS(uint16, unsigned short, unsigned)
INTEGERS(uint64, unsigned long long, unsigned long long)

struct Pair { int sum; short parts[2]; };

__device__ __noinline__ void bump(int* counter) { ++*counter; }

__device__ __noinline__ Pair split(int x, int* counter) {
    if (x & 1) bump(counter);
    if (x & 2) return {0, {1, 2}};
    bump(counter);
    return {x + 1, {(short)x, (short)-x}};
}

KERNEL(calls, int) {
    INDEX;
    int counter = 0;
    Pair first = split(a[i], &counter), second = b[i] > 4 ? split(b[i], &counter) : first;
    ROW(first.sum); ROW(first.parts[0]); ROW(second.parts[1]); ROW(counter);
}

KERNEL(carries, unsigned) {
    INDEX;
    unsigned x = a[i], y = b[i], low, middle, high;
    asm("add.cc.u32 %0, %3, %4; addc.cc.u32 %1, %3, %4; addc.u32 %2, 0, 0;"
        : "=&r"(low), "=&r"(middle), "=&r"(high) : "r"(x), "r"(y));
    ROW(low); ROW(middle); ROW(high);
    asm("sub.cc.u32 %0, %3, %4; subc.cc.u32 %1, %4, %3; subc.u32 %2, 0, 0;"
        : "=&r"(low), "=&r"(middle), "=&r"(high) : "r"(x), "r"(y));
    ROW(low); ROW(middle); ROW(high);
    asm("mad.lo.cc.u32 %0, %3, %4, %3; madc.hi.cc.u32 %1, %3, %4, %4; addc.u32 %2, 0, 0;"
        : "=&r"(low), "=&r"(middle), "=&r"(high) : "r"(x), "r"(y));
    ROW(low); ROW(middle); ROW(high);
}
