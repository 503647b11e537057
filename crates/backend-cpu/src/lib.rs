//! Streamloom's CPU backend.
