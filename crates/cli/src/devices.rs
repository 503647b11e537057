use std::io::Write;

use anyhow::Result;
use streamloom::{Backend, DeviceClass, DeviceInfo};

pub fn main(out: &mut impl Write) -> Result<()> {
    for backend in Backend::ALL {
        match backend.devices() {
            Ok(devices) => {
                for (index, device) in devices.iter().enumerate() {
                    writeln!(out, "{backend:<6} {index}  {}", name(device))?;
                }
            }
            Err(error) => writeln!(out, "{backend:<6} none: {error}")?,
        }
    }
    Ok(())
}

fn name(device: &DeviceInfo) -> String {
    let note = if device.class == DeviceClass::Software { ", a software device" } else { "" };
    format!("{}{note}", device.name)
}

/// The line that says where a command ran.
pub fn line(device: &DeviceInfo) -> String {
    format!("device   {}: {}", device.backend, name(device))
}
