//! A GPU graph runtime with verified multi-stream plans.
