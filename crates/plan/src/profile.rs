//! Measured kernel times, and their file format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use streamloom_kernel::Cost;

use crate::{Error, Result};

const FORMAT: &str = "streamloom-profile";
const VERSION: u32 = 1;

/// A kernel is known by its label and its size, so a time is never applied to another shape.
type Key = (Arc<str>, u64, u64);

/// How long kernels took on one device, for planning with measured times.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    device: String,
    times: BTreeMap<Key, f64>,
}

#[derive(Deserialize)]
struct Header {
    format: String,
    version: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    format: String,
    version: u32,
    device: String,
    kernels: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    label: String,
    flops: u64,
    bytes: u64,
    time_us: f64,
}

fn key(label: &Arc<str>, cost: &Cost) -> Key {
    (label.clone(), cost.flops as u64, cost.bytes as u64)
}

impl Profile {
    pub(crate) fn new<'a>(
        device: &str,
        times: impl Iterator<Item = (&'a Arc<str>, &'a Cost, f64)>,
    ) -> Self {
        let times = times.map(|(label, cost, time)| (key(label, cost), time)).collect();
        Self { device: device.into(), times }
    }

    pub(crate) fn time_us(&self, label: &Arc<str>, cost: &Cost) -> Option<f64> {
        self.times.get(&key(label, cost)).copied()
    }

    /// Adds the times of `other`, which take the place of any that this has for the same kernels.
    pub fn merge(&mut self, other: Profile) {
        self.device = other.device;
        self.times.extend(other.times);
    }

    /// The name of the device that was measured.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The profile as JSON, which every later release reads.
    pub fn to_json(&self) -> String {
        let entry = |((label, flops, bytes), time): (&Key, &f64)| Entry {
            label: label.to_string(),
            flops: *flops,
            bytes: *bytes,
            time_us: *time,
        };
        let kernels = self.times.iter().map(entry).collect();
        let file =
            File { format: FORMAT.into(), version: VERSION, device: self.device.clone(), kernels };
        serde_json::to_string_pretty(&file).expect("strings and numbers always serialise")
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let malformed = |error| Error::Invalid(format!("not a Streamloom profile: {error}"));
        let header: Header = serde_json::from_str(text).map_err(malformed)?;
        if header.format != FORMAT {
            return Err(Error::Invalid(format!(
                "not a Streamloom profile, but `{}`",
                header.format
            )));
        }
        if header.version != VERSION {
            let version = header.version;
            return Err(Error::Unsupported(format!(
                "the profile has version {version}; this release reads {VERSION}"
            )));
        }
        let file: File = serde_json::from_str(text).map_err(malformed)?;
        let entry = |Entry { label, flops, bytes, time_us }| match (0.0..=1e12).contains(&time_us) {
            true => Ok(((label.into(), flops, bytes), time_us)),
            false => Err(Error::Invalid(format!(
                "the profile gives kernel `{label}` a time of {time_us} us"
            ))),
        };
        Ok(Self {
            device: file.device,
            times: file.kernels.into_iter().map(entry).collect::<Result<_>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"format": "streamloom-profile", "version": 1, "device": "CPU",
        "kernels": [{"label": "conv", "flops": 10, "bytes": 20, "time_us": 1.5}]}"#;

    #[test]
    fn version_1_opens_and_round_trips() {
        let profile = Profile::from_json(VERSION_1).unwrap();
        let cost = Cost { flops: 10.0, bytes: 20.0, ..Cost::default() };
        assert_eq!(profile.time_us(&"conv".into(), &cost), Some(1.5));
        assert_eq!(profile.time_us(&"conv".into(), &Cost { flops: 11.0, ..cost }), None);
        assert_eq!(Profile::from_json(&profile.to_json()).unwrap(), profile);
    }

    #[test]
    fn bad_files_are_named() {
        let error =
            |from, to| Profile::from_json(&VERSION_1.replace(from, to)).unwrap_err().to_string();
        assert!(error("\"version\": 1", "\"version\": 2").contains("version 2"));
        assert!(error("1.5", "-1").contains("kernel `conv`"));
        assert!(error("time_us", "time").contains("unknown field `time`"));
    }
}
