//! Writes the source of a plan's kernels to a folder, for `plan --emit`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail};
use streamloom::plan::{Code, Command, Kernel, Plan, Work};

/// Writes each distinct kernel of the `plans` to a file of its own.
pub fn write<'a>(plans: impl IntoIterator<Item = &'a Plan>, folder: &Path) -> Result<()> {
    let mut seen = HashSet::new();
    let mut files = Vec::new();
    let programs = plans.into_iter().map(Plan::program);
    for (program, command) in
        programs.flat_map(|it| it.streams.iter().flatten().map(move |command| (it, command)))
    {
        let Command::Launch(launch) = command else { continue };
        let Work::Kernel { kernel, .. } = launch.work else { continue };
        let kernel = &program.kernels[kernel.index()];
        let (source, extension) = match &kernel.code {
            Code::Cuda(source) => (source, "cu"),
            Code::Wgsl(source) => (source, "wgsl"),
            // A pack has brought it already compiled.
            Code::CudaBinary { .. } => continue,
            _ => bail!(
                "kernels on the CPU have no source for --emit to write; give --target h100, or another --backend"
            ),
        };
        if seen.insert(source) {
            let name = format!("{}_{}.{extension}", file_stem(kernel), files.len());
            files.push((name, format!("{}\n{source}", heading(kernel, &launch.label))));
        }
    }
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot create `{}`", folder.display()))?;
    files.iter().try_for_each(|(name, text)| crate::save(&folder.join(name), text))
}

/// A pack chooses its kernel's name, which must not lead out of the folder.
fn file_stem(kernel: &Kernel) -> String {
    kernel.name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")
}

/// A comment with what the source does not say. The label is escaped, so that it stays on its line.
fn heading(kernel: &Kernel, label: &str) -> String {
    format!(
        "// First launched for {label:?}, in blocks of {:?} with {} bytes of dynamic shared memory.",
        kernel.block, kernel.shared_bytes
    )
}
