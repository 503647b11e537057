//! NumPy's `.npy` files, of one array, and `.npz` files, of several by name.

mod error;
mod header;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use self::error::{invalid, within};
use self::header::Header;
use crate::{DType, Error, ErrorKind, Result, Tensor};

/// Reads a `.npy` file, in either byte order and in C or Fortran order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    read_array(BufReader::new(open(path)?.0))
        .map_err(|error| within(&format!("`{}`", path.display()), &error))
}

/// Reads every array of a `.npz` file, compressed or not.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    let (file, mut unclaimed) = open(path)?;
    let damaged =
        |cause| invalid(format!("`{}` is not a .npz file, or is damaged: {cause}", path.display()));
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let len = archive.len();
    let read = |index| {
        let entry = archive.by_index(index).map_err(damaged)?;
        // Entries that share their bytes would make a small file into any amount of memory.
        let overlapping =
            || damaged(zip::result::ZipError::InvalidArchive("entries overlap".into()));
        unclaimed = unclaimed.checked_sub(entry.compressed_size()).ok_or_else(overlapping)?;
        let name = entry.name().map_err(damaged)?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let array = read_array(entry)
            .map_err(|error| within(&format!("`{name}` in `{}`", path.display()), &error))?;
        Ok((name, array))
    };
    (0..len).map(read).collect()
}

/// Writes arrays by name to a `.npz` file. An existing file is replaced only once the new one is whole.
///
/// NumPy has no bfloat16 and no 8-bit floats, so those are written as float32, which holds their values
/// exactly. 4-bit integers are written as 8-bit ones.
pub fn write_npz<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (&'a str, &'a Tensor)>,
) -> Result<()> {
    let path = path.as_ref();
    let write = || {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // Made with `File::create`, so that it has the usual permissions and not a temporary file's.
        let partial = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
        let mut archive = zip::ZipWriter::new(BufWriter::new(partial.as_file()));
        for (name, tensor) in arrays {
            let tensor = in_numpy_type(tensor).map_err(io::Error::other)?;
            let options = zip::write::SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored);
            archive.start_file(
                format!("{name}.npy"),
                options.large_file(tensor.as_bytes().len() >= 1 << 31),
            )?;
            header::write(&mut archive, tensor.dtype(), tensor.shape())?;
            archive.write_all(tensor.as_bytes())?;
        }
        archive.finish()?.flush()?;
        partial.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|cause| failed("write", path, &cause))
}

/// The same values, in a type that NumPy has.
fn in_numpy_type(tensor: &Tensor) -> Result<Tensor> {
    let dtype = tensor.dtype();
    Ok(tensor.cast(if dtype == DType::BF16 { DType::F32 } else { dtype.native() })?)
}

/// Opens a file, and gives its length.
fn open(path: &Path) -> Result<(File, u64)> {
    let opened = File::open(path).and_then(|file| match file.metadata()? {
        it if it.is_dir() => Err(io::Error::new(io::ErrorKind::IsADirectory, "it is a folder")),
        it => Ok((file, it.len())),
    });
    opened.map_err(|cause| failed("read", path, &cause))
}

fn read_array(mut reader: impl Read) -> Result<Tensor> {
    let Header { dtype, shape, is_big_endian, is_fortran } = header::read(&mut reader)?;
    // Memory follows the bytes that are really there, not the size that the header claims.
    let claimed =
        shape.iter().fold(dtype.size() as u64, |len, size| len.saturating_mul(*size as u64));
    let mut bytes = Vec::new();
    reader
        .take(claimed.saturating_add(1))
        .read_to_end(&mut bytes)
        .map_err(|cause| invalid(format!("it is damaged: {cause}")))?;
    if (bytes.len() as u64) < claimed {
        return Err(invalid(format!(
            "it is cut off: its shape needs {claimed} bytes, and {} are there",
            bytes.len()
        )));
    }
    // Reading to the very end is also what makes an archive check its checksum.
    if bytes.len() as u64 > claimed {
        return Err(invalid(format!(
            "it is damaged: it has more than the {claimed} bytes that its shape needs"
        )));
    }
    if is_big_endian {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    Tensor::filled_by(dtype, &shape[..], |elements| {
        match is_fortran {
            true => to_row_major(&bytes, &shape, dtype.size(), elements),
            false => elements.copy_from_slice(&bytes),
        }
        Ok(())
    })
}

/// Copies elements of `size` bytes whose first axis moves fastest to where the last one does.
fn to_row_major(from: &[u8], shape: &[usize], size: usize, to: &mut [u8]) {
    let axes: Vec<usize> = shape.iter().rev().copied().filter(|len| *len != 1).collect();
    for (position, element) in to.chunks_exact_mut(size).enumerate() {
        let (_, at) =
            axes.iter().fold((position, 0), |(rest, at), len| (rest / len, at * len + rest % len));
        element.copy_from_slice(&from[at * size..][..size]);
    }
}

fn failed(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {action} `{}`: {cause}", path.display()))
}
