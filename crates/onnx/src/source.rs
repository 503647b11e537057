//! A file as the decoder's input.
//!
//! Each field of bytes is read into an allocation of its own, so a weight is freed as soon as it is on
//! the device. A mapping would keep them all resident, and would crash if the file were cut short.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use bytes::{Buf, Bytes};
use streamloom_graph::{Fingerprint, HostWeights};

/// A shorter field is not worth looking for among the weights that are held already.
const SHORTEST_BORROWED: usize = 16 << 10;

/// Opens a regular file, and gives its length. A device or a pipe might never end.
pub(crate) fn open(path: &Path) -> io::Result<(File, u64)> {
    let metadata = path.metadata()?;
    match metadata.is_file() {
        true => Ok((File::open(path)?, metadata.len())),
        false if metadata.is_dir() => {
            Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder"))
        }
        false => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
    }
}

/// The next `len` bytes, which the file had when it was opened.
pub(crate) fn read_exactly(reader: impl Read, len: usize) -> io::Result<Bytes> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len)?;
    match reader.take(len as u64).read_to_end(&mut bytes)? == len {
        true => Ok(bytes.into()),
        false => Err(shrank()),
    }
}

/// As [`read_exactly`], but if `held` has those bytes already they are borrowed from there.
pub(crate) fn read_or_borrow(
    mut reader: impl Read + Seek,
    len: usize,
    held: &HostWeights,
) -> io::Result<Bytes> {
    if len >= SHORTEST_BORROWED && !held.is_empty() {
        let start = reader.stream_position()?;
        let fingerprint = Fingerprint::of_next(&mut reader, len);
        // Reading again tells of any error.
        if let Some(bytes) = fingerprint.ok().and_then(|it| held.get(it)) {
            return Ok(bytes);
        }
        reader.seek(SeekFrom::Start(start))?;
    }
    read_exactly(reader, len)
}

fn shrank() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "it became shorter while it was being read")
}

/// A [`Buf`] cannot fail, so after an error this one holds zeros, and [`finish`](Self::finish) tells.
pub(crate) struct Source {
    /// Its buffer is empty only at the end.
    reader: io::Result<BufReader<File>>,
    remaining: usize,
    held: HostWeights,
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, len) = open(path)?;
        Self::new(file, len, HostWeights::default())
    }

    /// The first `len` bytes of `file`.
    pub fn new(mut file: File, len: u64, held: HostWeights) -> io::Result<Self> {
        file.rewind()?;
        let remaining = len.try_into().map_err(|_| ErrorKind::FileTooLarge)?;
        let reader = Ok(BufReader::with_capacity(64 << 10, file));
        let mut source = Self { reader, remaining, held };
        source.advance(0);
        Ok(source)
    }

    pub fn finish(self) -> io::Result<()> {
        self.reader.map(drop)
    }

    /// Moves `len` bytes on, by way of `step`.
    fn pass<T: Default>(
        &mut self,
        len: usize,
        step: impl FnOnce(&mut BufReader<File>) -> io::Result<T>,
    ) -> T {
        self.remaining -= len;
        let Ok(reader) = &mut self.reader else { return T::default() };
        let passed = step(reader).and_then(|value| {
            let is_short = self.remaining > 0 && reader.fill_buf()?.is_empty();
            if is_short { Err(shrank()) } else { Ok(value) }
        });
        passed.unwrap_or_else(|error| {
            self.reader = Err(error);
            T::default()
        })
    }
}

impl Buf for Source {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        let chunk = self.reader.as_ref().map_or(&[0; 64][..], BufReader::buffer);
        &chunk[..chunk.len().min(self.remaining)]
    }

    fn advance(&mut self, len: usize) {
        self.pass(len, |reader| reader.seek_relative(len as i64));
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let held = self.held.clone();
        self.pass(len, |reader| read_or_borrow(reader, len, &held))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::proto;

    #[test]
    fn a_weight_that_is_held_is_borrowed_and_any_other_is_read() {
        let weight = Bytes::from(vec![1; 100_000]);
        let held = HostWeights::from_iter([(Fingerprint::of(&weight), weight.clone())]);
        for (element, is_borrowed) in [(1, true), (2, false)] {
            let raw = Some(vec![element; weight.len()].into());
            let tensor = proto::Tensor { raw, location: 7, ..Default::default() };
            let encoded = tensor.encode_to_vec();
            let mut file = tempfile::tempfile().unwrap();
            io::Write::write_all(&mut file, &encoded).unwrap();
            let mut source = Source::new(file, encoded.len() as u64, held.clone()).unwrap();
            let decoded = proto::Tensor::decode(&mut source).unwrap();
            source.finish().unwrap();
            assert!(decoded == tensor);
            assert_eq!(decoded.raw.unwrap().as_ptr() == weight.as_ptr(), is_borrowed);
        }
    }

    #[test]
    fn a_file_that_shrinks_while_it_is_read_is_an_error() {
        let raw = proto::Tensor { raw: Some(vec![1; 300_000].into()), ..Default::default() };
        let typed = proto::Tensor { floats: vec![1.0; 75_000], ..Default::default() };
        for tensor in [raw, typed] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, tensor.encode_to_vec()).unwrap();
            let mut whole = Source::open(file.path()).unwrap();
            assert!(proto::Tensor::decode(&mut whole).unwrap() == tensor);
            whole.finish().unwrap();

            let mut cut = Source::open(file.path()).unwrap();
            file.as_file().set_len(100_001).unwrap();
            let _ = proto::Tensor::decode(&mut cut);
            assert!(cut.finish().unwrap_err().to_string().contains("became shorter"));
        }
    }
}
