//! The header of a `.npy` file, which is a Python dictionary of three entries.
//!
//! A general parser of Python's literals can take exponential time on nested brackets, and no array
//! that is supported has any.

use std::io::{self, Read, Write};

use super::error::invalid;
use crate::{DType, Error, ErrorKind, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The most that the first version of the format holds. Only records need more.
const MAX_LEN: usize = u16::MAX as usize;
/// NumPy's own limit.
const MAX_RANK: usize = 64;
/// The elements start at a multiple of this.
const ALIGNMENT: usize = 64;

pub(super) struct Header {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub is_big_endian: bool,
    pub is_fortran: bool,
}

/// NumPy's code for a type, without its byte order, if it has the type.
fn code(dtype: DType) -> Option<String> {
    let kind = match dtype {
        DType::BF16 => return None,
        DType::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.size()))
}

/// Writes the header of a little-endian array in C order.
pub(super) fn write(out: &mut impl Write, dtype: DType, shape: &[usize]) -> io::Result<()> {
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let code = code(dtype).ok_or_else(|| io::Error::other(format!("NumPy has no {dtype}")))?;
    let sizes: String = shape.iter().map(|size| format!("{size}, ")).collect();
    let text =
        format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    let start = MAGIC.len() + 4;
    let width = (start + text.len() + 1).next_multiple_of(ALIGNMENT) - start - 1;
    let len = u16::try_from(width + 1).map_err(|_| io::Error::other("it has too many axes"))?;
    out.write_all(&[MAGIC, &[1, 0], &len.to_le_bytes()].concat())?;
    writeln!(out, "{text:width$}")
}

pub(super) fn read(reader: &mut impl Read) -> Result<Header> {
    let mut next = |len: usize| {
        let mut bytes = vec![0; len];
        reader.read_exact(&mut bytes).map(|()| bytes).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => invalid("it is cut off in its header".into()),
            _ => invalid(format!("it cannot be read: {cause}")),
        })
    };
    match next(MAGIC.len()) {
        Ok(start) if start == MAGIC => {}
        Ok(start) if start.starts_with(b"PK") => {
            return Err(invalid("this is an archive, such as a .npz, not a NumPy array".into()));
        }
        _ => return Err(invalid("this is not a NumPy array".into())),
    }
    let len = match next(2)?[0] {
        1 => next(2)?,
        2 | 3 => next(4)?,
        other => return Err(unsupported(&format!("version {other} of the format"))),
    };
    let len = len.iter().rev().fold(0, |len, byte| len << 8 | usize::from(*byte));
    if len > MAX_LEN {
        return Err(invalid(format!("its header of {len} bytes is over the limit of {MAX_LEN}")));
    }
    let text = next(len)?;
    let Some(Entries { kind, is_fortran, shape }) = Text(&String::from_utf8_lossy(&text)).entries()
    else {
        return Err(invalid("its header is damaged".into()));
    };
    let Some(kind) = kind else {
        return Err(unsupported("arrays of records"));
    };
    let bare = kind.strip_prefix(['<', '>', '|', '=']).unwrap_or(&kind);
    let Some(dtype) =
        DType::NATIVE.iter().copied().find(|dtype| code(*dtype).as_deref() == Some(bare))
    else {
        return Err(unsupported(&match bare.chars().next() {
            // The file does not say what the bytes mean.
            _ if bare == "V2" => "arrays of raw bytes, which is how NumPy saves bfloat16,".into(),
            _ if bare == "V1" || bare == "f1" => {
                "arrays of raw bytes, which is how NumPy saves 8-bit floats and 4-bit integers,"
                    .into()
            }
            Some('c') => "arrays of complex numbers".into(),
            Some('O') => "arrays of Python objects".into(),
            Some('S' | 'U') => "arrays of strings".into(),
            _ => format!("arrays of `{kind}`"),
        }));
    };
    if shape.len() > MAX_RANK {
        return Err(invalid(format!("its rank is over the limit of {MAX_RANK}")));
    }
    Ok(Header { dtype, shape, is_big_endian: kind.starts_with('>'), is_fortran })
}

fn unsupported(what: &str) -> Error {
    let known = "bool, the integers, float16, float32 and float64";
    Error::new(ErrorKind::Unsupported, format!("{what} cannot be read; the types are {known}"))
}

#[derive(Default)]
struct Entries {
    /// Records have none.
    kind: Option<String>,
    is_fortran: bool,
    shape: Vec<usize>,
}

/// What is left of a header.
struct Text<'a>(&'a str);

impl<'a> Text<'a> {
    fn entries(mut self) -> Option<Entries> {
        let mut kind = None;
        let mut is_fortran = None;
        let mut shape = None;
        self.expect("{")?;
        while !self.eat("}") {
            let key = self.string()?;
            self.expect(":")?;
            match key {
                "descr" if self.eat("[") => return Some(Entries::default()),
                "descr" => kind = Some(self.string()?),
                "fortran_order" if self.eat("True") => is_fortran = Some(true),
                "fortran_order" if self.eat("False") => is_fortran = Some(false),
                "shape" => shape = Some(self.sizes()?),
                _ => return None,
            }
            self.end_of_item("}")?;
        }
        let entries = Entries { kind: Some(kind?.into()), is_fortran: is_fortran?, shape: shape? };
        self.0.trim().is_empty().then_some(entries)
    }

    fn sizes(&mut self) -> Option<Vec<usize>> {
        let mut sizes = Vec::new();
        self.expect("(")?;
        while !self.eat(")") {
            let (digits, rest) = self.0.split_at(self.0.find(|c: char| !c.is_ascii_digit())?);
            sizes.push(digits.parse::<i64>().ok()?.try_into().ok()?);
            // Python 2 marked its long integers.
            self.0 = rest.strip_prefix('L').unwrap_or(rest);
            self.end_of_item(")")?;
        }
        Some(sizes)
    }

    fn string(&mut self) -> Option<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote))?;
        let string;
        (string, self.0) = self.0.split_once(quote)?;
        Some(string)
    }

    fn end_of_item(&mut self, closer: &str) -> Option<()> {
        (self.eat(",") || self.0.starts_with(closer)).then_some(())
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    /// Passes any spaces, and then `token` if it is next.
    fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }
}
