//! What the blocks of a product of few rows go on to, once they have stored their columns.
//!
//! ```text
//! units      | head 0    | head 1    | head 2    |
//! blocks     | 0                     | 1         ..      Each finishes its own units.
//! or blocks  | 0   | 1   | 2   | 3   | 4   | 5   |       The last of each two does.
//! ```

use streamloom_graph::Dim;

use super::context::{Context, THREADS};
use super::hooks::{Given, Point};
use crate::ir::Val;
use crate::problem::Sequel;

/// Every thread of a block calls this, after the block has stored `lines` columns from `origin` on.
pub(super) fn run<'b>(cx: Context<'b>, origin: Val<'b>, lines: u32) {
    let b = cx.b;
    let ensemble = cx.ensemble;
    if ensemble.sequels.is_empty() {
        return;
    }
    let span = Sequel::common_width(&ensemble.sequels, lines);
    let finish = |origin| ensemble.sequels.iter().for_each(|it| finish(cx, it, origin, span));
    if span == lines {
        b.barrier();
        return finish(origin);
    }
    let counters = ensemble.counters.expect("blocks that share a unit have counters");
    let columns = ensemble.main.shape.last().expect("a product has columns");
    let stretch = origin / span;
    let blocks_left = b.size(&columns.ceil_div(lines)) - stretch * (span / lines);
    let is_last = b.is_last_block(cx.array(counters), stretch, blocks_left.min(span / lines));
    b.when(Some(is_last), || finish(stretch * span));
}

/// Computes those points of `sequel` that read the `span` columns from `origin` on.
fn finish<'b>(cx: Context<'b>, sequel: &'b Sequel, origin: Val<'b>, span: u32) {
    let Sequel { problem, units, width, first } = sequel;
    let cx = cx.turned_to(problem);
    let axes = [0..units.start, units.clone(), units.end..problem.shape.len()];
    let [rows, count, rest] = axes.clone().map(|axes| Dim::product(&problem.shape[axes]));
    let per_row = &rest * (span / width);
    cx.b.repeat(cx.b.thread(), &(rows * &per_row), THREADS, |item| {
        // A unit before the sequel's first wraps, and so fails the same test as one past its last.
        let unit = origin / *width + item % &per_row / &rest - *first;
        let places = [item / &per_row, unit, item % &rest];
        cx.b.when(Some(unit.less(&count)), || {
            let groups = axes.into_iter().zip(places).filter(|(axes, _)| !axes.is_empty());
            cx.store(&Point::new(Vec::from_iter(groups)), Given::default());
        });
    });
}
