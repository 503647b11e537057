//! Copies of the repository, for tasks that must not build in the working tree.
//!
//! Every file of a copy is newly written. Cargo goes by the times of files, so it never mistakes what
//! it built from another copy for this one's.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, command};
use crate::workspace::Workspace;

/// Makes `folder` an empty one.
pub fn clear(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder).with_context(|| format!("cannot empty {}", folder.display()))?;
    }
    Ok(fs::create_dir_all(folder)?)
}

/// Git, in `folder` even if a hook that names another repository started this task.
fn git(folder: &Path) -> Command {
    let mut git = command("git");
    git.current_dir(folder).env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
    git.env_remove("GIT_INDEX_FILE");
    git
}

/// Copies the files as they are, committed or not, into a repository of one commit. Returns its hash,
/// which depends on the files alone.
pub fn working_tree(workspace: &Workspace, folder: &Path) -> Result<String> {
    clear(folder)?;
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    for file in git(&workspace.root).args(list).read()?.split_terminator('\0') {
        let from = workspace.root.join(file);
        let to = folder.join(file);
        if from.is_file() {
            fs::create_dir_all(to.parent().unwrap_or(folder))?;
            fs::copy(&from, to).with_context(|| format!("cannot copy {}", from.display()))?;
        }
    }
    git(folder).args(["init", "--quiet"]).read()?;
    git(folder).args(["add", "--all", "--force"]).read()?;
    let tree = git(folder).arg("write-tree").read()?;
    let mut commit = git(folder);
    for role in ["AUTHOR", "COMMITTER"] {
        for (field, value) in [("NAME", "xtask"), ("EMAIL", ""), ("DATE", "2000-01-01T00:00:00Z")] {
            commit.env(format!("GIT_{role}_{field}"), value);
        }
    }
    let hash =
        commit.args(["commit-tree", "--no-gpg-sign", "-m", "Snapshot", tree.trim()]).read()?;
    git(folder).args(["update-ref", "HEAD", hash.trim()]).read()?;
    Ok(hash.trim().into())
}

/// Copies the files of a commit.
pub fn commit(workspace: &Workspace, name: &str, folder: &Path) -> Result<()> {
    let find =
        ["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")];
    let hash = git(&workspace.root).args(find).read();
    let hash = hash.ok().with_context(|| format!("there is no commit `{name}`"))?;
    clear(folder)?;
    let clone = ["clone", "--quiet", "--shared", "--no-checkout"];
    git(folder).args(clone).arg(&workspace.root).arg(".").read()?;
    git(folder).args(["checkout", "--quiet", "--detach", hash.trim()]).read().map(drop)
}
