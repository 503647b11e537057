//! Reads what can be checked of a cubin without running it.

pub const MAGIC: &[u8] = b"\x7fELF";
pub const HEADER_BYTES: usize = 64;

const EM_CUDA: usize = 190;
const SHT_SYMTAB: usize = 2;
const GLOBAL_FUNCTION: usize = 0x12;
const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;

pub struct Cubin {
    /// Ten times the major number plus the minor.
    pub architecture: u32,
    pub kernels: Vec<String>,
}

fn field(bytes: &[u8], at: usize, len: usize) -> Option<usize> {
    let field = bytes.get(at..)?.get(..len)?;
    Some(field.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
}

/// The bytes up to the end of the section table, which follows the sections. The driver is not told
/// an image's length.
pub fn length(header: &[u8]) -> Option<usize> {
    let is_cubin = field(header, 4, 1)? == 2 && field(header, 18, 2)? == EM_CUDA;
    field(header, 40, 8)?.checked_add(field(header, 60, 2)? * SECTION_BYTES).filter(|_| is_cubin)
}

pub fn parse(image: &[u8]) -> Option<Cubin> {
    // Version 8 of the ABI moved the architecture to the second byte of the flags.
    let architecture = field(image, if field(image, 8, 1)? >= 8 { 49 } else { 48 }, 1)? as u32;
    let sections: Vec<_> = image.get(field(image, 40, 8)?..)?.chunks_exact(SECTION_BYTES).collect();
    let contents = |section| image.get(field(section, 24, 8)?..)?.get(..field(section, 32, 8)?);
    let symbols = sections.iter().find(|section| field(section, 4, 4) == Some(SHT_SYMTAB))?;
    let names = contents(sections.get(field(symbols, 40, 4)?)?)?;
    let mut kernels = Vec::new();
    for symbol in contents(symbols)?.chunks_exact(SYMBOL_BYTES) {
        if field(symbol, 4, 1)? == GLOBAL_FUNCTION {
            let name = std::ffi::CStr::from_bytes_until_nul(names.get(field(symbol, 0, 4)?..)?);
            kernels.push(name.ok()?.to_str().ok()?.to_owned());
        }
    }
    Some(Cubin { architecture, kernels })
}
