//! One suite for the device traits, run on every backend.
