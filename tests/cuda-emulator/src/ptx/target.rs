//! Which compute capability brought each instruction, from the "Target ISA notes" of the PTX manual.

/// The oldest target that has the instruction, as ten times the major number plus the minor.
pub fn oldest_with(opcode: &str) -> u32 {
    let name = opcode.split('.').next().unwrap_or(opcode);
    let has = |wanted: &[&str]| opcode.split('.').any(|suffix| wanted.contains(&suffix));
    match name {
        "griddepcontrol" => 90,
        "cp" => 80,
        "mma" if has(&["m16n8k16", "m16n8k32", "bf16", "tf32"]) => 80,
        "cvt" if has(&["f16x2", "bf16", "bf16x2", "tf32"]) => 80,
        "min" | "max" if has(&["NaN"]) => 80,
        "mma" | "ldmatrix" | "tanh" => 75,
        _ => 0,
    }
}
