//! NumPy's `.npy` files, of one array, and `.npz` files, of several by name.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use crate::{DType, Element, Error, ErrorKind, Result, Tensor};

/// Reads a `.npy` file, in either byte order and in C or Fortran order.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    let file = File::open(path).map_err(|cause| failed("read", path, &cause))?;
    read_array(BufReader::new(file))
        .map_err(|error| within(&format!("`{}`", path.display()), &error))
}

/// Reads every array of a `.npz` file, compressed or not.
pub fn read_npz(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    let file = File::open(path).map_err(|cause| failed("read", path, &cause))?;
    let damaged =
        |cause| invalid(format!("`{}` is not a .npz file, or is damaged: {cause}", path.display()));
    let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let len = archive.len();
    let read = |index| {
        let entry = archive.by_index(index).map_err(damaged)?;
        let name = entry.name().map_err(damaged)?;
        let name = name.strip_suffix(".npy").unwrap_or(&name).to_owned();
        let array = read_array(entry)
            .map_err(|error| within(&format!("`{name}` in `{}`", path.display()), &error))?;
        Ok((name, array))
    };
    (0..len).map(read).collect()
}

/// Writes arrays by name to a `.npz` file. An existing file is replaced only once the new one is whole.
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
            let options = zip::write::SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored);
            archive.start_file(
                format!("{name}.npy"),
                options.large_file(tensor.as_bytes().len() >= 1 << 31),
            )?;
            match tensor.dtype() {
                DType::Bool => write_array::<bool>(&mut archive, tensor),
                DType::I32 => write_array::<i32>(&mut archive, tensor),
                DType::I64 => write_array::<i64>(&mut archive, tensor),
                _ => write_array::<f32>(&mut archive, tensor),
            }?;
        }
        archive.finish()?.flush()?;
        partial.persist(path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|cause| failed("write", path, &cause))
}

fn write_array<T: Element + npyz::AutoSerialize>(
    out: impl Write,
    tensor: &Tensor,
) -> io::Result<()> {
    let shape: Vec<u64> = tensor.shape().iter().map(|size| *size as u64).collect();
    let mut writer =
        npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(out).begin_nd()?;
    writer.extend(tensor.as_slice::<T>().map_err(io::Error::other)?.iter().copied())?;
    writer.finish()
}

fn read_array(mut reader: impl Read) -> Result<Tensor> {
    let header = NpyHeader::from_reader(&mut reader)
        .map_err(|cause| invalid(format!("this is not a NumPy array: {cause}")))?;
    let npyz::DType::Plain(kind) = header.dtype() else { return Err(unsupported("records")) };
    let dtype = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Bool, 1) => DType::Bool,
        (TypeChar::Int, 4) => DType::I32,
        (TypeChar::Int, 8) => DType::I64,
        (TypeChar::Float, 4) => DType::F32,
        (TypeChar::Int, size) => return Err(unsupported(&format!("int{}", 8 * size))),
        (TypeChar::Uint, size) => return Err(unsupported(&format!("uint{}", 8 * size))),
        (TypeChar::Float, size) => return Err(unsupported(&format!("float{}", 8 * size))),
        _ => return Err(unsupported(&format!("`{kind}`"))),
    };
    let shape: Vec<usize> = header.shape().iter().map(|size| *size as usize).collect();
    // Memory follows the bytes that are really there, not the size that the header claims.
    let claimed =
        header.shape().iter().fold(dtype.size() as u64, |len, size| len.saturating_mul(*size));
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
    if kind.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        bytes = to_row_major(&bytes, &shape, header.strides(), dtype.size());
    }
    Ok(Tensor::from_bytes(dtype, shape, &bytes)?)
}

fn to_row_major(bytes: &[u8], shape: &[usize], strides: &[u64], size: usize) -> Vec<u8> {
    let element = |position: usize| {
        let axes = shape.iter().zip(strides).rev();
        let (_, at) = axes.fold((position, 0), |(rest, at), (len, stride)| {
            (rest / len, at + rest % len * *stride as usize)
        });
        &bytes[at * size..][..size]
    };
    (0..bytes.len() / size).flat_map(element).copied().collect()
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn unsupported(what: &str) -> Error {
    let message =
        format!("arrays of {what} are not supported; save it as float32, int64, int32 or bool");
    Error::new(ErrorKind::Unsupported, message)
}

fn within(place: &str, error: &Error) -> Error {
    Error::new(error.kind(), format!("{place}: {error}"))
}

fn failed(action: &str, path: &Path, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot {action} `{}`: {cause}", path.display()))
}
