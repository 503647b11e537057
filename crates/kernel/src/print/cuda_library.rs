//! The functions of a CUDA kernel that would otherwise need a header, or are single PTX instructions.

/// A function that is one `mma.sync`, for this shape and these types of sums and factors. C holds the
/// sums as `$sums`, in registers of the class `$class`.
#[rustfmt::skip]
macro_rules! mma {
    ($name:literal, $shape:literal, $types:literal, $sums:literal, $class:literal) => {
        ($name, concat!(
            "__device__ inline ", $sums, " ", $name, "(uint4 a, uint2 b, ", $sums, " c) {\n",
            "  asm volatile(\"mma.sync.aligned.", $shape, ".row.col.", $types, " ",
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\"\n",
            "      : \"+", $class, "\"(c.x), \"+", $class, "\"(c.y), \"+", $class, "\"(c.z), \"+", $class, "\"(c.w)\n",
            "      : \"r\"(a.x), \"r\"(a.y), \"r\"(a.z), \"r\"(a.w), \"r\"(b.x), \"r\"(b.y));\n",
            "  return c;\n}",
        ))
    };
}

/// A function that is one `dp4a`, whose types say how each word's bytes are extended.
#[rustfmt::skip]
macro_rules! dp4a {
    ($name:literal, $types:literal) => {
        ($name, concat!(
            "__device__ inline int ", $name, "(unsigned a, unsigned b, int c) { ",
            "asm(\"dp4a.", $types, " %0, %1, %2, %0;\" : \"+r\"(c) : \"r\"(a), \"r\"(b)); return c; }",
        ))
    };
}

/// A function that is one `ldmatrix`, with this modifier.
#[rustfmt::skip]
macro_rules! ldmatrix {
    ($name:literal, $modifier:literal) => {
        ($name, concat!(
            "template <unsigned MORE> __device__ inline uint4 ", $name, "(unsigned at) {\n  uint4 m;\n",
            "  asm volatile(\"ldmatrix.sync.aligned.m8n8.x4", $modifier, ".shared.b16 {%0, %1, %2, %3}, [%4+%5];\"\n",
            "      : \"=r\"(m.x), \"=r\"(m.y), \"=r\"(m.z), \"=r\"(m.w) : \"r\"(at), \"n\"(MORE) : \"memory\");\n",
            "  return m;\n}",
        ))
    };
}

/// A function that is one `cp.async`, with this cache operator.
#[rustfmt::skip]
macro_rules! copy {
    ($name:literal, $cache:literal) => {
        ($name, concat!(
            "template <unsigned MORE> __device__ inline void ", $name, "(unsigned to, const void* from, unsigned bytes) {\n",
            "  asm volatile(\"cp.async.", $cache, ".shared.global [%0+%1], [%2], 16, %3;\"\n",
            "      :: \"r\"(to), \"n\"(MORE), \"l\"(__cvta_generic_to_global(from)), \"r\"(bytes) : \"memory\");\n}",
        ))
    };
}

/// See [`Syntax::HELPERS`](super::Syntax::HELPERS).
#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, &str)] = &[
    ("from_half", r#"__device__ inline float from_half(unsigned short h) { float x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }"#),
    ("to_half", r#"__device__ inline unsigned short to_half(float x) { unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }"#),
    ("from_bfloat", "__device__ inline float from_bfloat(unsigned short h) { return __uint_as_float((unsigned)h << 16); }"),
    ("to_bfloat", r#"__device__ inline unsigned short to_bfloat(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short h; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h;
#else
  const unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fffu : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
#endif
}"#),
    ("pack_half", r#"__device__ inline unsigned pack_half(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned w; asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(w) : "f"(high), "f"(low)); return w;
#else
  return to_half(low) | (unsigned)to_half(high) << 16;
#endif
}"#),
    ("pack_bfloat", r#"__device__ inline unsigned pack_bfloat(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned w; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(w) : "f"(high), "f"(low)); return w;
#else
  return to_bfloat(low) | (unsigned)to_bfloat(high) << 16;
#endif
}"#),
    ("pack_bytes", "__device__ inline unsigned pack_bytes(unsigned a, unsigned b, unsigned c, unsigned d) { return a & 255u | (b & 255u) << 8 | (c & 255u) << 16 | d << 24; }"),
    ("unpack_half", "__device__ inline float4 unpack_half(uint2 w) { return float4{from_half(w.x), from_half(w.x >> 16), from_half(w.y), from_half(w.y >> 16)}; }"),
    ("unpack_bfloat", "__device__ inline float4 unpack_bfloat(uint2 w) { return float4{from_bfloat(w.x), from_bfloat(w.x >> 16), from_bfloat(w.y), from_bfloat(w.y >> 16)}; }"),
    ("to_tf32", r#"__device__ inline unsigned to_tf32(unsigned x) { unsigned w; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(w) : "f"(__uint_as_float(x))); return w; }"#),
    ("quick_exp2", r#"__device__ inline float quick_exp2(float x) { float y; asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }"#),
    // The polynomial is a minimax fit of -log2(erfc(a)) / a. Near zero the subtraction would cancel.
    ("quick_erf", "__device__ inline float quick_erf(float x) {
  const float a = fabsf(x);
  const float p = fmaf(fmaf(fmaf(fmaf(0.0029961443f, a, -0.029797395f), a, 0.14893707f), a, 0.91837645f), a, 1.6279082f);
  const float far = 1.0f - quick_exp2(-a * p);
  return copysignf(a < 0.0078125f ? a * 1.1283792f : far, x);
}"),
    ("quick_div", r#"__device__ inline float quick_div(float a, float b) { float q; asm("div.full.f32 %0, %1, %2;" : "=f"(q) : "f"(a), "f"(b)); return q; }"#),
    // In about one compilation in ten, NVRTC 12.9 splits some `float4` load of shared memory, and
    // the narrower part can have bank conflicts. It leaves a load of two 64-bit words whole.
    ("shared_vector", r#"__device__ inline float4 shared_vector(const float* p) {
  ulonglong2 w;
  memcpy(&w, __builtin_assume_aligned(p, 16), 16);
  float4 v;
  asm("mov.b64 {%0, %1}, %2;" : "=f"(v.x), "=f"(v.y) : "l"(w.x));
  asm("mov.b64 {%0, %1}, %2;" : "=f"(v.z), "=f"(v.w) : "l"(w.y));
  return v;
}"#),
    copy!("copy_streaming", "cg"),
    copy!("copy_cached", "ca"),
    ("stage_words", r#"template <unsigned MORE> __device__ inline void stage_words(unsigned to, uint4 w) {
  asm volatile("st.shared.v4.b32 [%0+%1], {%2, %3, %4, %5};" :: "r"(to), "n"(MORE), "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w) : "memory");
}"#),
    ("stage_pair", r#"template <unsigned MORE> __device__ inline void stage_pair(unsigned to, uint2 w) {
  asm volatile("st.shared.v2.b32 [%0+%1], {%2, %3};" :: "r"(to), "n"(MORE), "r"(w.x), "r"(w.y) : "memory");
}"#),
    ("load_staged_word", r#"template <unsigned MORE> __device__ inline uint4 load_staged_word(unsigned at) {
  uint4 w{}; asm volatile("ld.shared.b32 %0, [%1+%2];" : "=r"(w.x) : "r"(at), "n"(MORE) : "memory"); return w;
}"#),
    ("load_staged_pair", r#"template <unsigned MORE> __device__ inline uint4 load_staged_pair(unsigned at) {
  uint4 w{}; asm volatile("ld.shared.v2.b32 {%0, %1}, [%2+%3];" : "=r"(w.x), "=r"(w.y) : "r"(at), "n"(MORE) : "memory"); return w;
}"#),
    ldmatrix!("load_matrices", ""),
    ldmatrix!("load_transposed", ".trans"),
    mma!("mma_half", "m16n8k16", "f32.f16.f16.f32", "float4", "f"),
    mma!("mma_bfloat", "m16n8k16", "f32.bf16.bf16.f32", "float4", "f"),
    mma!("mma_tf32", "m16n8k8", "f32.tf32.tf32.f32", "float4", "f"),
    mma!("mma_u8_u8", "m16n8k32", "s32.u8.u8.s32", "int4", "r"),
    mma!("mma_u8_s8", "m16n8k32", "s32.u8.s8.s32", "int4", "r"),
    mma!("mma_s8_u8", "m16n8k32", "s32.s8.u8.s32", "int4", "r"),
    mma!("mma_s8_s8", "m16n8k32", "s32.s8.s8.s32", "int4", "r"),
    dp4a!("dot_u8_u8", "u32.u32"),
    dp4a!("dot_u8_s8", "u32.s32"),
    dp4a!("dot_s8_u8", "s32.u32"),
    dp4a!("dot_s8_s8", "s32.s32"),
    // 0xea is the table of `a & b | c`. Written so, it would become an instruction for each constant.
    ("masked_float", r#"template <unsigned MASK, unsigned OTHERS> __device__ inline float masked_float(unsigned word) {
  float x; asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=f"(x) : "r"(word), "n"(MASK), "n"(OTHERS)); return x;
}"#),
    // The first fence publishes each thread's stores before the count, and the second keeps the last
    // block's loads after it. The count wraps to zero at the last arrival.
    ("is_last_block", "__device__ inline bool is_last_block(unsigned* counter, unsigned count) {
  __threadfence();
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    is_last = atomicInc(counter, count - 1) == count - 1;
    __threadfence();
  }
  return __syncthreads_or(is_last);
}"),
];
