//! Streamloom's planner: fusion, streams, memory and the verifier.
