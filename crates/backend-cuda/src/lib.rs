//! Streamloom's CUDA backend.
