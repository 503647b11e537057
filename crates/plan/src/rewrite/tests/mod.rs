//! Each pass, as text in and text out. `UPDATE_EXPECT=1` writes the expected text.

mod cuts;
mod folding;
mod passes;
mod syntax;
mod text;
mod weights;

use expect_test::Expect;
use streamloom_device_api::DeviceInfo;
use streamloom_graph::Graph;

/// What `pass` makes of the graph that `before` spells.
#[track_caller]
fn check<E: std::fmt::Debug>(
    pass: impl FnOnce(&Graph) -> Result<Graph, E>,
    before: &str,
    after: Expect,
) {
    after.assert_eq(&pass(&text::read(before)).unwrap().to_string());
}

#[track_caller]
fn check_unchanged<E: std::fmt::Debug>(pass: impl FnOnce(&Graph) -> Result<Graph, E>, text: &str) {
    let graph = text::read(text);
    assert_eq!(pass(&graph).unwrap().to_string(), graph.to_string());
}

fn cpu() -> DeviceInfo {
    DeviceInfo::cpu(2, 2)
}

fn h100() -> DeviceInfo {
    DeviceInfo::h100()
}
