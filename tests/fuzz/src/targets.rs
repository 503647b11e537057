//! What is done with each input.

use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use streamloom::graph::{Builder, Dim, Graph};
use streamloom::pack::Pack;
use streamloom::{Backend, DType, DeviceInfo, Precompiled, Result, Session, Tensor, npy, onnx};
use tempfile::TempDir;

/// Holds the input, beside the file of weights that some seeds name.
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("weights"), [1; 256]).unwrap();
    folder
});

fn save(bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join("input");
    // Some file systems flush a file that is truncated and written again.
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, bytes).unwrap();
    path
}

/// Plans for a described device, with every symbol at one size. `choice` picks both.
fn plan(graph: Graph, choice: usize) -> Result<()> {
    let device = match choice % 3 {
        0 => DeviceInfo::h100(),
        1 => DeviceInfo::webgpu(),
        _ => DeviceInfo::cpu(2, 2),
    };
    let symbolic = [3, 0, 1, 64, 100_003][choice / 3 % 5];
    let size = |dim: &Dim| dim.constant().map_or(symbolic, |size| size as usize);
    let shape = |dims: &[Dim]| dims.iter().map(size).collect::<Vec<_>>();
    let shapes: Vec<_> =
        graph.inputs().iter().map(|it| (it.name.clone(), shape(&it.shape))).collect();
    Session::builder().plan_for(&device, graph, shapes).map(drop)
}

/// Imports and plans a model. One that has no single plan is loaded instead, which fuses its segments.
pub fn model(bytes: &[u8]) -> Result<()> {
    let graph = onnx::load(save(bytes))?;
    if graph.is_static() {
        return plan(graph, bytes.len());
    }
    Session::builder().backend(Backend::Cpu).threads(1).kernel_cache(None).build(graph).map(drop)
}

/// Reads a pack, and plans a call of it on inputs like those that it declares.
pub fn pack(bytes: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(bytes);
    // SAFETY: no device is opened, so the code never runs.
    let pack = unsafe { Pack::from_json(&text)?.with_host(|_| {}) };
    let json: Json = serde_json::from_str(&text).unwrap_or_default();
    let mut g = Builder::new();
    let mut inputs = Vec::new();
    for input in json["inputs"].as_array().into_iter().flatten() {
        let dtype = DType::ALL.iter().find(|dtype| input["type"] == dtype.to_string());
        let size =
            |size: &Json| size.as_i64().map_or_else(|| g.symbol(&size.to_string()), Dim::from);
        let shape: Vec<Dim> = input["shape"].as_array().into_iter().flatten().map(size).collect();
        inputs.push(g.input(&inputs.len().to_string(), *dtype.unwrap_or(&DType::F32), shape)?);
    }
    for (position, output) in g.call(&pack, &inputs)?.into_iter().enumerate() {
        g.output(&position.to_string(), output)?;
    }
    plan(g.finish(), bytes.len())
}

/// Reads precompiled kernels. No mutation would get past the checksum, so the bytes are also read as the index of a
/// file that is otherwise sound. Whatever is read must survive being written and read again.
pub fn precompiled(bytes: &[u8]) -> Result<()> {
    // SAFETY: no session is made, so the code never runs.
    let read = |file: Vec<u8>| unsafe { Precompiled::from_bytes(file) };
    let sealed = |body: &[u8]| {
        let len = (body.len() as u64).to_le_bytes();
        [&b"streamloom kernels\n\x01\0\0\0"[..], &len, &Sha256::digest(body), body].concat()
    };
    let indexed = [&(bytes.len() as u64).to_le_bytes(), bytes, &[0; 64]].concat();
    let file =
        read(bytes.into()).or_else(|_| read(sealed(bytes))).or_else(|_| read(sealed(&indexed)))?;
    assert_eq!(read(file.to_bytes()).unwrap().to_bytes(), file.to_bytes(), "{file:?}");
    Ok(())
}

/// Reads an array or an archive. Whatever is read must survive being written and read again.
pub fn arrays(bytes: &[u8]) -> Result<()> {
    let path = save(bytes);
    let arrays: Vec<Tensor> = match npy::read_npy(&path) {
        Ok(array) => vec![array],
        Err(_) => npy::read_npz(&path)?.into_iter().map(|(_, array)| array).collect(),
    };
    for array in arrays {
        std::fs::remove_file(&path).unwrap();
        npy::write_npz(&path, [("x", &array)]).unwrap();
        assert_eq!(npy::read_npz(&path).unwrap(), [("x".into(), array)]);
    }
    Ok(())
}
