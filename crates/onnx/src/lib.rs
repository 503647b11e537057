//! Reads ONNX files into Streamloom graphs.
