@group(0) @binding(0) var<storage, read_write> x: array<i32>;
@group(0) @binding(1) var<storage, read_write> mirrored: array<f32>;
@group(0) @binding(2) var<storage, read_write> sums: array<i32>;
@group(0) @binding(3) var<storage, read_write> count: atomic<i32>;
@group(0) @binding(4) var<storage, read_write> copy: array<i32>;

struct Scalars {
    height: u32, width: u32, row_stride: u32, column_stride: u32,
    wide_low: u32, wide_high: i32, narrow: i32, scale: f32,
}
var<immediate> s: Scalars;
var<workgroup> partial: array<i32, TILE>;

@compute @workgroup_size(TILE)
fn rows(@builtin(workgroup_id) block: vec3u, @builtin(local_invocation_index) thread: u32) {
    let row = block.y;
    var sum = 0;
    for (var i = thread; i < s.width; i += TILE) {
        copy[row * s.width + i] = x[row * s.row_stride + i * s.column_stride];
        sum += copy[row * s.width + i];
    }
    partial[thread] = sum;
    workgroupBarrier();
    storageBarrier();
    for (var i = thread; i < s.width; i += TILE) {
        mirrored[row * s.width + i] = s.scale * f32(copy[row * s.width + s.width - 1 - i]);
    }
    if thread == 0 {
        for (var i = 0; i < TILE; i++) { sums[row] += partial[i]; }
        atomicAdd(&count, s.wide_high * s.narrow + i32(s.height));
    }
}
