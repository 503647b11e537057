// One warp's product. Each array holds one register after another, with a word for each lane.
#define PRODUCT(name, shape, type, factors)                                                          \
    extern "C" __global__ void name(const unsigned* a, const unsigned* b, float* sums) {             \
        a += threadIdx.x, b += threadIdx.x, sums += threadIdx.x;                                     \
        asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0,%1,%2,%3}, " \
                     factors ", {%0,%1,%2,%3};"                                                      \
                     : "+f"(sums[0]), "+f"(sums[32]), "+f"(sums[64]), "+f"(sums[96])                 \
                     : "r"(a[0]), "r"(a[32]), "r"(a[64]), "r"(a[96]), "r"(b[0]), "r"(b[32]));        \
    }
#define DEEP "{%4,%5,%6,%7}, {%8,%9}"
#define SHALLOW "{%4,%5}, {%8}"
PRODUCT(f16_k16, "m16n8k16", "f16", DEEP)
PRODUCT(f16_k8, "m16n8k8", "f16", SHALLOW)
PRODUCT(bf16_k16, "m16n8k16", "bf16", DEEP)
PRODUCT(bf16_k8, "m16n8k8", "bf16", SHALLOW)
PRODUCT(tf32_k8, "m16n8k8", "tf32", DEEP)
PRODUCT(tf32_k4, "m16n8k4", "tf32", SHALLOW)

// The same for 8-bit integers. `types` ends with those of the factors.
#define BYTES(name, shape, types, factors)                                                    \
    extern "C" __global__ void name(const unsigned* a, const unsigned* b, int* sums) {        \
        a += threadIdx.x, b += threadIdx.x, sums += threadIdx.x;                              \
        asm volatile("mma.sync.aligned." shape ".row.col." types ".s32 {%0,%1,%2,%3}, "       \
                     factors ", {%0,%1,%2,%3};"                                               \
                     : "+r"(sums[0]), "+r"(sums[32]), "+r"(sums[64]), "+r"(sums[96])          \
                     : "r"(a[0]), "r"(a[32]), "r"(a[64]), "r"(a[96]), "r"(b[0]), "r"(b[32])); \
    }
BYTES(u8_u8_k32, "m16n8k32", "s32.u8.u8", DEEP)
BYTES(u8_s8_k32, "m16n8k32", "s32.u8.s8", DEEP)
BYTES(s8_u8_k32, "m16n8k32", "s32.s8.u8", DEEP)
BYTES(s8_s8_k32_saturated, "m16n8k32", "satfinite.s32.s8.s8", DEEP)
BYTES(u8_s8_k16, "m16n8k16", "s32.u8.s8", SHALLOW)

// The manual's examples of tables, and the one that turns a code into a float.
#define TABLE(index, table) \
    asm("lop3.b32 %0, %1, %2, %3, " #table ";" : "=r"(out[index]) : "r"(in[0]), "r"(in[1]), "r"(in[2]));
extern "C" __global__ void tables(const unsigned* in, unsigned* out) {
    TABLE(0, 0x80) TABLE(1, 0xfe) TABLE(2, 0x40) TABLE(3, 0x1a) TABLE(4, 0xea)
}

// Each 16-bit element of shared memory holds its own index. `rows` gives each lane's byte offset.
#define LOAD(name, suffixes, registers)                                                          \
    extern "C" __global__ void name(const unsigned* rows, unsigned* out, unsigned synchronize) { \
        __shared__ __align__(16) unsigned short tile[2048];                                      \
        for (unsigned i = threadIdx.x; i < 2048; i += 32) tile[i] = i;                           \
        if (synchronize) __syncwarp();                                                           \
        unsigned row = __cvta_generic_to_shared(tile) + rows[threadIdx.x];                       \
        out += threadIdx.x;                                                                      \
        asm volatile("ldmatrix.sync.aligned.m8n8." suffixes ".shared.b16 " registers ", [%4];"   \
                     : "+r"(out[0]), "+r"(out[32]), "+r"(out[64]), "+r"(out[96])                 \
                     : "r"(row) : "memory");                                                     \
    }
LOAD(load1, "x1", "{%0}")
LOAD(load2, "x2", "{%0,%1}")
LOAD(load4, "x4", "{%0,%1,%2,%3}")
LOAD(load1_transposed, "x1.trans", "{%0}")
LOAD(load2_transposed, "x2.trans", "{%0,%1}")
LOAD(load4_transposed, "x4.trans", "{%0,%1,%2,%3}")

extern "C" __global__ void narrow(const float* in, unsigned* out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = in[i];
    unsigned short half, brain;
    out += 5 * i;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(brain) : "f"(x));
    asm("mov.b32 %0, {%1,%2};" : "=r"(out[0]) : "h"(half), "h"(brain));
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(out[1]) : "f"(1.0f), "f"(x));
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(out[2]) : "f"(x), "f"(1.0f));
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(out[3]) : "f"(x));
    asm("{ .reg .f32 y; ex2.approx.ftz.f32 y, %1; mov.b32 %0, y; }" : "=r"(out[4]) : "f"(x));
}

// Thread `i` widens the bits `i`, as each of the two formats.
extern "C" __global__ void widen(float* out) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    asm("{ .reg .b16 low, high; mov.b32 {low,high}, %2; cvt.f32.f16 %0, low; cvt.f32.bf16 %1, high; }"
        : "=f"(out[2 * i]), "=f"(out[2 * i + 1]) : "r"(i * 0x10001));
}
