//! Reading packs from files.

use std::fs;
use std::path::{Component, Path};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use streamloom_graph::{AnyPack, Error, Result};

use crate::Pack;
use crate::fault::{Checked, ensure, within};
use crate::spec::{PackSpec, Source, as_text};

const VERSION: u64 = 1;

impl Pack {
    /// Reads a pack whose code is inline.
    ///
    /// # Safety
    ///
    /// The caller [vouches](Pack#what-unsafe-vouches-for) for all of the code.
    pub unsafe fn from_json(json: &str) -> Result<Self> {
        parse(json.as_bytes(), None)
    }

    /// Reads a pack's file, and the files of code that it names, which lie in its folder or below.
    ///
    /// # Safety
    ///
    /// The caller [vouches](Pack#what-unsafe-vouches-for) for all of the code.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let pack = read(path).map_err(Error::Invalid).and_then(|json| parse(&json, Some(folder)));
        pack.map_err(within(path.display()))
    }

    /// Reads each `.json` file of a folder, hidden ones aside, in the order of their names. There must
    /// be at least one, and no two may stand for one operator.
    ///
    /// # Safety
    ///
    /// The caller [vouches](Pack#what-unsafe-vouches-for) for all of the code.
    pub unsafe fn load_folder(folder: impl AsRef<Path>) -> Result<Vec<Self>> {
        let folder = folder.as_ref();
        let invalid = |why: String| Error::Invalid(format!("{}: {why}", folder.display()));
        let paths =
            fs::read_dir(folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<std::path::PathBuf> =
            paths.map_err(|error| invalid(error.to_string()))?;
        paths.retain(|path| {
            let hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            !hidden && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
        });
        paths.sort();
        if paths.is_empty() {
            return Err(invalid("there is no kernel pack here; each is a `.json` file".into()));
        }
        let mut packs: Vec<Self> = Vec::new();
        for path in &paths {
            // SAFETY: the caller's promise.
            let pack = unsafe { Self::load(path) }?;
            if let Some((domain, op_type)) = pack.operator()
                && let Some(twin) = packs.iter().position(|it| it.operator() == pack.operator())
            {
                let first = paths[twin].display();
                let second = path.display();
                return Err(Error::Invalid(format!(
                    "{first} and {second} both stand for `{op_type}` of the domain `{domain}`"
                )));
            }
            packs.push(pack);
        }
        Ok(packs)
    }
}

fn parse(json: &[u8], folder: Option<&Path>) -> Result<Pack> {
    /// Read first, since another version may have other fields.
    #[derive(Deserialize)]
    #[serde(expecting = "an object")]
    struct Header {
        version: u64,
    }
    let json = as_text(json).map_err(Error::Invalid)?;
    let Header { version } = deserialize(json)?;
    if version != VERSION {
        return Err(Error::Unsupported(format!(
            "the pack's `version` is {version}, and this release reads version {VERSION}"
        )));
    }
    let mut spec: PackSpec = deserialize(json)?;
    for it in &mut spec.variants {
        for source in [&mut it.cuda, &mut it.ptx, &mut it.cubin, &mut it.wgsl].into_iter().flatten()
        {
            if let Source::File(name) = source {
                let fault =
                    |why| Error::Invalid(format!("variant `{}`: file `{name}`: {why}", it.name));
                *source = Source::Bytes(read_inside(folder, name).map_err(fault)?.into());
            }
        }
    }
    Pack::new(spec)
}

fn deserialize<T: DeserializeOwned>(json: &str) -> Result<T> {
    let mut reader = serde_json::Deserializer::from_str(json);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let path = error.path().to_string();
        let why = error.inner();
        Error::Invalid(match path.as_str() {
            _ if !why.is_data() => format!("it is not valid JSON: {why}"),
            "." => why.to_string(),
            _ => format!("`{path}`: {why}"),
        })
    })?;
    reader.end().map(|()| value).map_err(|error| Error::Invalid(error.to_string()))
}

fn read_inside(folder: Option<&Path>, name: &str) -> Checked<Vec<u8>> {
    let folder =
        folder.ok_or("a pack that is not read from a file must hold its code as `text`")?;
    let outside = "it lies outside the pack's folder";
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(Path::new(name).components().all(descends), "{outside}");
    let resolve = |path: &Path| path.canonicalize().map_err(|error| error.to_string());
    let path = resolve(&folder.join(name))?;
    ensure!(path.starts_with(resolve(folder)?), "{outside}");
    read(&path)
}

fn read(path: &Path) -> Checked<Vec<u8>> {
    // Reading a pipe or a device may never end.
    let metadata = fs::metadata(path).map_err(|error| error.to_string())?;
    ensure!(metadata.is_file(), "it is not a file");
    fs::read(path).map_err(|error| error.to_string())
}
