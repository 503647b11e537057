//! Compiles the test kernels with one NVRTC wheel.

use std::ffi::{CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::Library;

const SOURCES: [(&str, &str); 8] = [
    ("arithmetic", include_str!("../kernels/arithmetic.cu")),
    ("cooperation", include_str!("../kernels/cooperation.cu")),
    ("copies", include_str!("../kernels/copies.cu")),
    ("matrices", include_str!("../kernels/matrices.cu")),
    ("overlap", include_str!("../kernels/overlap.cu")),
    ("counts", include_str!("../kernels/counts.cu")),
    ("types", include_str!("../kernels/types.cu")),
    ("faults", include_str!("../kernels/faults.cu")),
];

fn find(folder: &Path, prefix: &str) -> Option<PathBuf> {
    folder.read_dir().ok()?.flatten().find_map(|entry| {
        let wanted = entry.file_name().to_string_lossy().starts_with(prefix);
        if wanted { Some(entry.path()) } else { find(&entry.path(), prefix) }
    })
}

/// Writes `NAME.PTX` and `NAME.CUBIN` for each source.
pub fn compile_kernels(wheel: &Path, version: u32, into: &Path) {
    std::fs::create_dir(into).unwrap();
    let [_, nvrtc] = ["libnvrtc-builtins.so", &format!("libnvrtc.so.{version}")].map(|name| {
        // SAFETY: these are NVIDIA's libraries, which stay loaded.
        &*Box::leak(Box::new(unsafe { Library::new(find(wheel, name).expect(name)) }.unwrap()))
    });
    macro_rules! nvrtc {
        ($name:expr, $($argument:expr => $type:ty),*) => {
            // SAFETY: each use gives the signature from `nvrtc.h`, and buffers of the reported size.
            unsafe { nvrtc.get::<unsafe extern "C" fn($($type),*) -> i32>($name).unwrap()($($argument),*) }
        };
    }
    type Texts = *const *const c_char;
    for (name, source) in SOURCES {
        let source = CString::new(source).unwrap();
        let mut program = null_mut();
        nvrtc!("nvrtcCreateProgram", &mut program => *mut *mut c_void, source.as_ptr() => *const c_char,
            null() => *const c_char, 0 => i32, null() => Texts, null() => Texts);
        let options = [c"-arch=sm_90".as_ptr()];
        let status = nvrtc!("nvrtcCompileProgram", program => *mut c_void, 1 => i32, options.as_ptr() => Texts);
        let get = |what: &str| {
            let mut size = 0;
            nvrtc!(format!("nvrtcGet{what}Size"), program => *mut c_void, &mut size => *mut usize);
            let mut bytes = vec![0; size];
            nvrtc!(format!("nvrtcGet{what}"), program => *mut c_void, bytes.as_mut_ptr() => *mut u8);
            bytes
        };
        assert_eq!(status, 0, "{}", String::from_utf8_lossy(&get("ProgramLog")));
        for what in ["PTX", "CUBIN"] {
            std::fs::write(into.join(format!("{name}.{what}")), get(what)).unwrap();
        }
    }
}
