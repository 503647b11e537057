//! Lists the ways in which tuning could run a graph.

use streamloom::DeviceInfo;
use streamloom_executor::arrange;
use streamloom_plan::{Picks, Planner, Tunable, Winners};
use streamloom_runtime_tests::{Outcome, is_full};

use crate::twin::Described;

/// Winners that between them take every alternative of every kernel. With slow tests wanted, they take
/// every combination that tuning can reach.
pub fn all(described: &Described, device: &DeviceInfo) -> Outcome<Vec<Winners>> {
    let (planner, _) = Planner::new(described.graph.clone(), device)?;
    let shapes = described.inputs.iter().map(|(name, tensor)| (name, tensor.shape()));
    let shapes = arrange(planner.signature(), shapes)?.into_iter().map(|(_, shape)| shape);
    let bindings = planner.signature().bind(&shapes.collect::<Vec<_>>())?;
    let mut all = Vec::new();
    for kernel in planner.tunables(&bindings)? {
        for (index, picks) in picks(&kernel, &Picks::new(), &[])?.into_iter().enumerate() {
            all.resize_with(all.len().max(index + 1), Winners::new);
            all[index].insert(kernel.class.clone(), picks);
        }
    }
    Ok(all)
}

/// What can be added to `made`, leaving the `settled` choices alone.
fn picks(kernel: &Tunable, made: &Picks, settled: &[&'static str]) -> Outcome<Vec<Picks>> {
    let mut all = Vec::new();
    let mut settled = settled.to_vec();
    for offer in kernel.offers(made)? {
        if settled.contains(&offer.name) {
            continue;
        }
        settled.push(offer.name);
        for value in offer.others {
            let mut more = made.clone();
            more.insert(offer.name.into(), value);
            if is_full() {
                all.extend(picks(kernel, &more, &settled)?);
            }
            all.push(more);
        }
    }
    Ok(all)
}
