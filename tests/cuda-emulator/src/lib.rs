//! An emulated CUDA driver that executes PTX and detects misuse.
