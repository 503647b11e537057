//! The file. Numbers are little-endian.
//!
//! ```text
//! MAGIC | version: u32 | body's length: u64 | body's SHA-256 | body
//! body:   index's length: u64 | index, as JSON | each target's translations, in the index's order
//! ```

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use streamloom_device_api::{DeviceInfo, Precision};
use streamloom_graph::SizeRanges;
use streamloom_plan::{Picks, Winners};

use super::{BuildOptions, Contents, REBUILD, Target};
use crate::kernels::Key;
use crate::{Error, ErrorKind, Result};

const MAGIC: &[u8] = b"streamloom kernels\n";
const VERSION: u32 = 1;
/// Another release may compile the same source with other options, so its kernels are never used.
const RELEASE: &str = env!("CARGO_PKG_VERSION");

const PRECISIONS: [(&str, Precision); 3] =
    [("f32", Precision::Float32), ("tf32", Precision::Tf32), ("f16", Precision::Float16)];

#[derive(Serialize, Deserialize)]
struct Index {
    release: String,
    precision: String,
    overlaps_launches: bool,
    /// The name and both ends of each range.
    sizes: Vec<(String, usize, usize)>,
    targets: Vec<TargetIndex>,
}

#[derive(Serialize, Deserialize)]
struct TargetIndex {
    name: String,
    /// The hash of each kernel, and the length of its translation.
    kernels: Vec<([u8; 32], usize)>,
    winners: BTreeMap<String, Picks>,
}

/// Of something else, such as the model or an endless device, only the start is read.
pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    file.by_ref().take(MAGIC.len() as u64).read_to_end(&mut bytes)?;
    if bytes == MAGIC {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

pub(super) fn encode(contents: &Contents) -> Vec<u8> {
    let Contents { sizes, options, targets } = contents;
    let precision = PRECISIONS.iter().find(|(_, it)| *it == options.precision);
    let listed = |target: &Target| TargetIndex {
        name: target.name.clone(),
        kernels: target.translations.iter().map(|(key, bytes)| (key.0, bytes.len())).collect(),
        winners: Winners::clone(&target.winners).into_iter().collect(),
    };
    let index = Index {
        release: RELEASE.into(),
        precision: precision.expect("every precision has a name").0.into(),
        overlaps_launches: options.overlaps_launches,
        sizes: sizes.iter().map(|(name, it)| (name.into(), *it.start(), *it.end())).collect(),
        targets: targets.iter().map(|target| listed(target)).collect(),
    };
    let index = serde_json::to_vec(&index).expect("names and numbers");
    let mut body = [&(index.len() as u64).to_le_bytes(), &index[..]].concat();
    for translation in targets.iter().flat_map(|target| target.translations.values()) {
        body.extend_from_slice(translation);
    }
    let len = body.len() as u64;
    [MAGIC, &VERSION.to_le_bytes(), &len.to_le_bytes(), &Sha256::digest(&body), &body].concat()
}

pub(super) fn decode(file: Bytes) -> Result<Contents> {
    let mut body = checked_body(file)?;
    let len = body.try_get_u64_le().ok().and_then(|len| len.try_into().ok());
    let index = len.and_then(|len| take(&mut body, len)).ok_or_else(damaged)?;
    let index: Index = serde_json::from_slice(&index).map_err(|_| damaged())?;
    if index.release != RELEASE {
        let release = index.release.escape_debug();
        let why = format!(
            "it was built by Streamloom {release}, and this is {RELEASE}, whose kernels may differ"
        );
        return Err(refusal(ErrorKind::Unsupported, &why));
    }
    contents(index, body).ok_or_else(damaged)
}

fn checked_body(mut file: Bytes) -> Result<Bytes> {
    let cut = || refusal(ErrorKind::Invalid, "it is cut short");
    if !file.starts_with(MAGIC) && !MAGIC.starts_with(&file) {
        let message = "it is not a file of precompiled kernels; `streamloom compile` writes those";
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    take(&mut file, MAGIC.len()).ok_or_else(cut)?;
    let version = file.try_get_u32_le().map_err(|_| cut())?;
    if version != VERSION {
        let why = format!("its format has version {version}, and this release reads {VERSION}");
        return Err(refusal(ErrorKind::Unsupported, &why));
    }
    let len = file.try_get_u64_le().map_err(|_| cut())?;
    let checksum = take(&mut file, 32).ok_or_else(cut)?;
    match file.len() as u64 {
        found if found < len => Err(cut()),
        found if found > len || Sha256::digest(&file)[..] != checksum[..] => Err(damaged()),
        _ => Ok(file),
    }
}

fn contents(index: Index, mut translations: Bytes) -> Option<Contents> {
    let mut targets = Vec::new();
    for TargetIndex { name, kernels, winners } in index.targets {
        let mut next = |(key, len)| Some((Key(key), take(&mut translations, len)?));
        let target = Target {
            gpu: DeviceInfo::gpu(&name)?,
            name,
            translations: kernels.into_iter().map(&mut next).collect::<Option<_>>()?,
            winners: Winners::from_iter(winners).into(),
        };
        targets.push(target.into());
    }
    let &(_, precision) = PRECISIONS.iter().find(|(name, _)| *name == index.precision)?;
    let add =
        |all: SizeRanges, (name, low, high): &(String, usize, usize)| all.with(name, *low..=*high);
    Some(Contents {
        sizes: index.sizes.iter().fold(SizeRanges::new(), add),
        options: BuildOptions { precision, overlaps_launches: index.overlaps_launches },
        targets,
    })
}

fn take(bytes: &mut Bytes, len: usize) -> Option<Bytes> {
    (len <= bytes.len()).then(|| bytes.split_to(len))
}

fn refusal(kind: ErrorKind, why: &str) -> Error {
    Error::new(kind, format!("the precompiled kernels cannot be used: {why}; {REBUILD}"))
}

fn damaged() -> Error {
    refusal(ErrorKind::Invalid, "the file is damaged")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file() -> Vec<u8> {
        let target = Target {
            name: "t4".into(),
            gpu: DeviceInfo::h100(),
            translations: [(Key([1; 32]), "one".into()), (Key([2; 32]), "second".into())].into(),
            winners: Winners::from([("class".into(), Picks::from([("tile".into(), 2)]))]).into(),
        };
        encode(&Contents {
            sizes: SizeRanges::new().with("n", 1..=4),
            options: BuildOptions { precision: Precision::Tf32, overlaps_launches: true },
            targets: vec![target.into()],
        })
    }

    fn refusal_of(file: &[u8]) -> String {
        decode(Bytes::copy_from_slice(file)).err().expect("it is refused").to_string()
    }

    #[test]
    fn what_is_written_is_read() {
        let read = decode(file().into()).unwrap();
        assert_eq!(read.targets[0].translations[&Key([2; 32])], "second");
        assert_eq!(encode(&read), file());
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_refused() {
        let whole = file();
        for at in 0..whole.len() {
            assert!(refusal_of(&whole[..at]).contains("cut short"), "{at}");
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            assert!(refusal_of(&flipped).contains("streamloom compile"), "{at}");
        }
    }

    #[test]
    fn another_release_is_named() {
        let mut file = file();
        let body = MAGIC.len() + 44;
        let release = body + 8 + r#"{"release":""#.len();
        file[release] = b'x';
        let checksum = Sha256::digest(&file[body..]);
        file[body - 32..body].copy_from_slice(&checksum);
        assert!(refusal_of(&file).contains("built by Streamloom x"), "{}", refusal_of(&file));
    }
}
