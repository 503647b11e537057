//! The streamloom command.
