//! Tests of whole graphs and models on every backend.
