//! What can be checked of PTX and cubins before the driver, which trusts them, reads them.

use streamloom_device_api::{Kernel, Parameter};

/// The driver reads as many arguments as the code declares, so a launch with fewer would make it
/// read past their end.
pub(crate) fn check_entry(kernel: &Kernel, ptx: &str) -> Result<(), String> {
    let name = &kernel.name;
    let Some(declared) = parameter_bits(ptx, name) else {
        return Err(format!("it has no `extern \"C\" __global__` function called `{name}`"));
    };
    let bits = |parameter: &Parameter| Some(if *parameter == Parameter::Bits32 { 32 } else { 64 });
    let passed: Vec<_> = kernel.parameter_list().iter().map(bits).collect();
    if declared == passed {
        return Ok(());
    }
    let show = |all: &[Option<u32>]| {
        let each = all.iter().map(|bits| bits.map_or("a struct".into(), |bits| bits.to_string()));
        each.collect::<Vec<_>>().join(", ")
    };
    let declared = show(&declared);
    let passed = show(&passed);
    Err(format!("its parameters have [{declared}] bits, but the arguments have [{passed}]"))
}

/// The width of each parameter of the entry point `name`. An aggregate has none.
fn parameter_bits(ptx: &str, name: &str) -> Option<Vec<Option<u32>>> {
    let ptx = without_comments(ptx);
    let mut headers = ptx.split(".entry").skip(1).filter_map(|rest| {
        let rest = rest.trim_start().strip_prefix(name)?;
        let ends = rest.starts_with(|c: char| c.is_whitespace() || c == '(' || c == '{');
        ends.then(|| rest.split([')', '{']).next())?
    });
    let bits = |parameter: &str| {
        let mut words = parameter.split(|c: char| c.is_whitespace() || c == '.');
        let width = words.find_map(|word| word.strip_prefix(['u', 's', 'b', 'f'])?.parse().ok());
        width.filter(|_| !parameter.contains('['))
    };
    Some(headers.next()?.split(".param").skip(1).map(bits).collect())
}

fn without_comments(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    while let Some(at) = text.find(['/', '"']) {
        kept += &text[..at];
        kept.push(' ');
        let (open, close) = match &text.as_bytes()[at..] {
            [b'/', b'/', ..] => (2, "\n"),
            [b'/', b'*', ..] => (2, "*/"),
            [b'"', ..] => (1, "\""),
            _ => (1, ""),
        };
        text = text[at + open..].split_once(close).map_or("", |(_, rest)| rest);
    }
    kept + text
}

/// The driver is not told an image's length, so it would read past the end of a truncated one.
pub(crate) fn check_cubin(image: &[u8]) -> Result<(), String> {
    const EM_CUDA: u64 = 190;
    let field = |at: usize, len: usize| {
        let bytes = image.get(at..at + len)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
    };
    if !image.starts_with(b"\x7fELF\x02") || field(18, 2) != Some(EM_CUDA) {
        return Err("its cubin is not a CUDA ELF file; make one with `nvcc --cubin`".into());
    }
    // The program and section tables follow all the contents.
    let end = |start, size, count| field(start, 8)?.checked_add(field(size, 2)? * field(count, 2)?);
    let whole = |end: Option<u64>| end.is_some_and(|end| end <= image.len() as u64);
    if whole(end(32, 54, 56)) && whole(end(40, 58, 60)) {
        return Ok(());
    }
    Err("its cubin is cut short".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_however_the_ptx_is_laid_out() {
        let bits = |ptx| parameter_bits(ptx, "k");
        assert_eq!(bits(".entry k() {}"), Some(vec![]));
        assert_eq!(bits(".entry k { .param .b32 local; }"), Some(vec![]));
        assert_eq!(bits(".entry k2(.param .u32 a) {} // .entry k()"), None);
        let spaced = ".file 1 \"a/*b\"\n.entry k2() {} .entry\tk (\r\n\
            .param .u64 .ptr .align 8 a, // (x)\n /* .param .u8 z, */ .param.f32 b8,\n\
            .param .align 4 .b8 c[12])";
        assert_eq!(bits(spaced), Some(vec![Some(64), Some(32), None]));
    }
}
