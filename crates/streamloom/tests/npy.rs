//! NumPy's files: round trips, damage, and what NumPy itself writes and reads.
#![cfg(feature = "npy")]

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use streamloom::npy::{read_npy, read_npz, write_npz};
use streamloom::{DType, ErrorKind, Tensor, bf16};

fn samples() -> Vec<(String, Tensor)> {
    let samples = [
        ("floats", Tensor::new([2, 3], vec![0.0, -1.5, f32::INFINITY, 3.0, 4.0, 5.0])),
        ("/layer.0/ids:0", Tensor::new([2], vec![i64::MIN, (1 << 53) + 1])),
        ("flags", Tensor::new([3], vec![true, false, true])),
        ("scalar", Ok(Tensor::scalar(-7i32))),
        ("empty", Tensor::new([0, 4], Vec::<f32>::new())),
    ];
    samples.map(|(name, tensor)| (name.into(), tensor.unwrap())).into()
}

fn write(path: &Path, arrays: &[(String, Tensor)]) -> streamloom::Result<()> {
    write_npz(path, arrays.iter().map(|(name, tensor)| (name.as_str(), tensor)))
}

/// Runs `script` in `folder`, and says whether there was a Python to do it.
fn python(folder: &Path, script: &str) -> bool {
    let Some(python) = std::env::var_os("STREAMLOOM_TEST_PYTHON") else {
        // The test harness would hide `eprintln!`.
        let _ = writeln!(std::io::stderr(), "skipping NumPy: STREAMLOOM_TEST_PYTHON is not set");
        return false;
    };
    let script = format!("import numpy as np\n{script}");
    let output = Command::new(python).args(["-c", &script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    true
}

#[test]
fn what_is_written_is_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("arrays.npz");
    for arrays in [samples(), Vec::new()] {
        write(&path, &arrays).unwrap();
        assert_eq!(read_npz(&path).unwrap(), arrays);
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("arrays.npz");
    write(&path, &samples()).unwrap();
    write(&path, &[samples(), samples()].concat()).expect_err("two arrays have one name");
    assert_eq!(read_npz(&path).unwrap(), samples());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    let error = write(&folder.path().join("lost/arrays.npz"), &samples()).unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains("lost"), "{error}");
}

#[test]
fn numpy_reads_what_is_written() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join("ours.npz"), &samples()).unwrap();
    let script = "
ours = np.load('ours.npz')
assert ours['floats'].tolist() == [[0, -1.5, np.inf], [3, 4, 5]]
np.savez('plain.npz', **ours)
np.savez_compressed('compressed.npz', **ours)";
    if python(folder.path(), script) {
        for name in ["plain.npz", "compressed.npz"] {
            assert_eq!(read_npz(folder.path().join(name)).unwrap(), samples(), "{name}");
        }
    }
}

#[test]
fn every_order_that_numpy_writes_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let script = "
x = np.arange(24, dtype='<i8').reshape(2, 3, 4)
np.save('plain', x)
np.save('fortran', np.asfortranarray(x))
np.save('big', x.astype('>i8'))
np.save('both', np.asfortranarray(x.astype('>i8')))
with open('version2.npy', 'wb') as file:
    np.lib.format.write_array(file, x, version=(2, 0))
np.save('complex', x.astype('c8'))
np.save('records', np.zeros(2, dtype=[('a', 'f4')]))
np.save('text', np.array(['a']))
np.save('objects', np.array([{}]))";
    if !python(folder.path(), script) {
        return;
    }
    let read = |name: &str| read_npy(folder.path().join(format!("{name}.npy")));
    for name in ["plain", "fortran", "big", "both", "version2"] {
        assert_eq!(read(name), Ok(Tensor::new([2, 3, 4], (0..24i64).collect()).unwrap()), "{name}");
    }
    for name in ["complex", "records", "text"] {
        assert_eq!(read(name).unwrap_err().kind(), ErrorKind::Unsupported, "{name}");
    }
    assert!(read("objects").unwrap_err().to_string().contains("objects.npy"));
}

#[test]
fn numpy_agrees_on_every_type_that_it_has() {
    let folder = tempfile::tempdir().unwrap();
    let of = |dtype: &DType| {
        let bytes: Vec<u8> = (0..6 * dtype.size() as u8).collect();
        (dtype.to_string(), Tensor::from_bytes(*dtype, [2, 3], &bytes).unwrap())
    };
    let arrays: Vec<_> =
        DType::NATIVE.iter().filter(|dtype| **dtype != DType::BF16).map(of).collect();
    write(&folder.path().join("ours.npz"), &arrays).unwrap();
    let script = "
ours = np.load('ours.npz')
assert all(x.dtype == name for name, x in ours.items())
np.savez('theirs.npz', **{name: x.astype(x.dtype.newbyteorder('>'), 'F') for name, x in ours.items()})";
    if python(folder.path(), script) {
        assert_eq!(read_npz(folder.path().join("theirs.npz")).unwrap(), arrays);
    }
}

#[test]
fn bfloat16_is_written_as_float32_and_is_not_guessed_from_raw_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("arrays.npz");
    let values = [-1.5, 2f32.powi(100)];
    let narrow = Tensor::new([2, 1], values.map(bf16::from_f32).into()).unwrap();
    write(&path, &[("x".into(), narrow)]).unwrap();
    let wide = Tensor::new([2, 1], values.into()).unwrap();
    assert_eq!(read_npz(&path).unwrap(), [("x".into(), wide)]);

    if python(folder.path(), "np.save('raw.npy', np.zeros(3, 'V2'))") {
        let error = read_npy(folder.path().join("raw.npy")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("bfloat16"), "{error}");
    }
}

#[test]
fn a_header_is_not_trusted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("array.npy");
    let read = |order: &str, shape: &str| {
        let header =
            format!("{{'descr': '<f4', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
        let start = [&b"\x93NUMPY\x01\x00"[..], &(header.len() as u16).to_le_bytes()].concat();
        fs::write(&path, [&start[..], header.as_bytes(), &[0; 8]].concat()).unwrap();
        read_npy(&path)
    };
    for order in ["False", "True"] {
        assert_eq!(read(order, "2,"), Ok(Tensor::new([2], vec![0f32; 2]).unwrap()));
        let nested = "{".repeat(200);
        let long = "1, ".repeat(99) + "2";
        let overflowing = "4294967296, 4294967296, 2";
        for shape in ["3,", "1000000000000,", overflowing, "-1,", "'a',", &nested, &long] {
            let error = read(order, shape).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{shape}: {error}");
            assert!(error.to_string().contains("array.npy"), "{error}");
        }
    }
    fs::write(&path, b"\x93NUMPY\x02\x00\xff\xff\xff\xff{").unwrap();
    assert!(read_npy(&path).unwrap_err().to_string().contains("over the limit"));
}

#[test]
fn a_damaged_archive_never_gives_other_values() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("arrays.npz");
    let arrays = &samples()[..1];
    write(&path, arrays).unwrap();
    let sound = fs::read(&path).unwrap();
    for at in 0..sound.len() {
        fs::write(&path, &sound[..at]).unwrap();
        assert!(read_npz(&path).unwrap_err().to_string().contains("arrays.npz"), "cut at {at}");
        for bit in [0, 1, 7] {
            let mut bytes = sound.clone();
            bytes[at] ^= 1 << bit;
            fs::write(&path, bytes).unwrap();
            for (_, tensor) in read_npz(&path).unwrap_or_default() {
                assert_eq!(tensor, arrays[0].1, "with bit {bit} of byte {at} flipped");
            }
        }
    }
}
