//! Runs Streamloom plans on a device.
