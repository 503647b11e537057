@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> z: array<f32>;

struct Scalars { n: u32, alpha: f32 }
var<immediate> s: Scalars;

@compute @workgroup_size(THREADS)
fn axpy_short(@builtin(local_invocation_index) i: u32) {
    if i < s.n { z[i] = s.alpha * x[i] + y[i]; }
}

// The grid may be too short to cover `n`, so each thread strides over it.
@compute @workgroup_size(THREADS)
fn axpy_long(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
    for (var i = id.x; i < s.n; i += grid.x * THREADS) {
        z[i] = s.alpha * x[i] + y[i];
    }
}
