//! Measures several contenders in alternating rounds.

use anyhow::{Result, anyhow};

use super::runner::{Contender, Model, Report, Runner};
use super::table::Table;

pub const ROUNDS: usize = 3;

/// One contender's reports, or why it dropped out.
pub struct Side(pub Result<Vec<Report>>);

impl Side {
    /// One field of the reports, in rising order.
    pub fn sorted(&self, field: &str) -> Result<Vec<f64>> {
        let values = shared(&self.0)?.iter().map(|report| report.number(field));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        values.sort_by(f64::total_cmp);
        Ok(values)
    }
}

/// The median of `field` on each of two sides. How and where they ran is noted in `table`.
pub fn medians(sides: [&Side; 2], field: &str, table: &mut Table) -> Result<[f64; 2]> {
    let mut median = |side: &Side| {
        let reports = shared(&side.0)?;
        table.note(&format!("The median of {} interleaved rounds.", reports.len()));
        table.note(&format!("Measured on: {}", reports[0].text("device")?));
        side.sorted(field).map(|sorted| sorted[sorted.len() / 2])
    };
    Ok([median(sides[0])?, median(sides[1])?])
}

/// Checks the outputs of each contender, and then times those that were right.
pub fn race(runner: &Runner, model: &Model, contenders: &[Contender]) -> Vec<Side> {
    eprintln!("Timing {} on {contenders:?}", model.name);
    let checked = Vec::from_iter(contenders.iter().map(|&it| (it, runner.check(it, model))));
    let sides = interleave(&checked, ROUNDS, |(contender, check)| {
        shared(check).and_then(|()| runner.time(*contender, model))
    });
    sides.into_iter().map(Side).collect()
}

/// Measures each of `things` in every round, until it fails. Every other round runs backwards, so
/// that drift favours none.
pub fn interleave<T, R>(
    things: &[T],
    rounds: usize,
    mut measure: impl FnMut(&T) -> Result<R>,
) -> Vec<Result<Vec<R>>> {
    let mut results = Vec::from_iter(things.iter().map(|_| Ok(Vec::new())));
    let mut order = Vec::from_iter(things.iter().zip(&mut results));
    for _ in 0..rounds {
        for (thing, result) in &mut order {
            if let Ok(so_far) = result {
                match measure(thing) {
                    Ok(value) => so_far.push(value),
                    Err(error) => **result = Err(error),
                }
            }
        }
        order.reverse();
    }
    results
}

/// Lends a result to one of the several rows that draw on it.
pub fn shared<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(|error| anyhow!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    #[test]
    fn the_sides_take_turns_to_go_first_and_one_that_fails_drops_out() {
        let mut order = String::new();
        let results = interleave(&['a', 'b', 'c'], 3, |&side| {
            order.push(side);
            ensure!(order != "abccb", "a planted fault");
            Ok(order.len())
        });
        assert_eq!(order, "abccbaac");
        let results = Vec::from_iter(results.into_iter().map(Result::ok));
        assert_eq!(results, [Some(vec![1, 6, 7]), None, Some(vec![3, 4, 8])]);
    }
}
