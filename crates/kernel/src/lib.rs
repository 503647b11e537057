//! Streamloom's kernel templates, printers and host kernels.
