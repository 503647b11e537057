//! Streamloom's typed graph, with symbolic dimensions.
