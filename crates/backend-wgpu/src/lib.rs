//! Streamloom's wgpu backend.
