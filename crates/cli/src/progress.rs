//! Says what is taking so long, if standard error is a terminal that shows no log.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TICK: Duration = Duration::from_millis(250);

/// Shows `activity` with the time that it has taken, until `work` returns.
pub fn during<T>(activity: &str, work: impl FnOnce() -> T) -> T {
    let _line = line(activity);
    work()
}

/// The same, for work that reports how many of its parts are done, and of how many.
pub fn counting<T>(activity: &str, work: impl FnOnce(&(dyn Fn(usize, usize) + Sync)) -> T) -> T {
    let line = line(activity);
    work(&|done, total| line.set_message(format!("{activity}: {done} of {total}")))
}

fn line(activity: &str) -> ProgressBar {
    if std::env::var_os("RUST_LOG").is_some() {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})");
    let line = ProgressBar::new_spinner()
        .with_style(style.expect("the template is valid"))
        .with_message(activity.to_owned())
        .with_finish(ProgressFinish::AndClear);
    if !line.is_hidden() {
        line.enable_steady_tick(TICK);
    }
    line
}
