//! An instruction is refused for just the targets for which ptxas refuses it.

use std::process::Command;

use crate::Case;
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![case!(instructions_need_their_target)]
}

const TARGETS: [u32; 4] = [70, 75, 80, 90];

/// Each instruction, and the oldest of those targets that has it.
const INSTRUCTIONS: [(&str, u32); 17] = [
    ("cvt.rn.f16.f32 h, f", 70),
    ("tanh.approx.f32 f, f", 75),
    ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {r}, [r]", 75),
    ("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {f,f,f,f}, {r,r}, {r}, {f,f,f,f}", 75),
    ("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {f,f,f,f}, {r,r}, {r}, {f,f,f,f}", 80),
    ("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {f,f,f,f}, {r,r}, {r}, {f,f,f,f}", 80),
    (
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {f,f,f,f}, {r,r,r,r}, {r,r}, {f,f,f,f}",
        80,
    ),
    ("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {r,r,r,r}, {r,r}, {r}, {r,r,r,r}", 80),
    ("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {r,r,r,r}, {r,r,r,r}, {r,r}, {r,r,r,r}", 80),
    ("cp.async.cg.shared.global [r], [d], 16", 80),
    ("cp.async.wait_all", 80),
    ("cvt.rn.f16x2.f32 r, f, f", 80),
    ("cvt.rn.bf16.f32 h, f", 80),
    ("cvt.f32.bf16 f, h", 80),
    ("cvt.rna.tf32.f32 r, f", 80),
    ("max.NaN.f32 f, f, f", 80),
    ("griddepcontrol.wait", 90),
];

fn instructions_need_their_target() {
    open(0);
    let folder = tempfile::tempdir().unwrap();
    for (instruction, oldest) in INSTRUCTIONS {
        for target in TARGETS {
            let text = format!(
                ".version 8.0\n.target sm_{target}\n.address_size 64\n.entry one() {{\n\
                 .reg .b16 h; .reg .b32 r; .reg .f32 f; .reg .b64 d;\n{instruction};\nret;\n}}\n"
            );
            let expected = if target >= oldest { Ok(()) } else { Err(CUDA_ERROR_INVALID_PTX) };
            assert_eq!(load(format!("{text}\0").as_bytes()).map(drop), expected, "{text}");
            if let Some(ptxas) = std::env::var_os("STREAMLOOM_TEST_PTXAS") {
                std::fs::write(folder.path().join("one.ptx"), &text).unwrap();
                let mut command = Command::new(ptxas);
                let output =
                    command.args(["-arch=sm_90", "one.ptx"]).current_dir(&folder).output().unwrap();
                assert_eq!(output.status.success(), expected.is_ok(), "{text}{output:?}");
            }
        }
    }
}
