//! Tables of ratios, printed as Markdown.

use std::fmt;

use anyhow::{Result, ensure};

use super::saved::Figures;

/// A bound on a ratio.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    Below(f64),
}

enum Outcome {
    /// The numerator and the denominator.
    Measured([f64; 2]),
    /// This machine lacks what the row needs.
    Skipped(&'static str),
    Failed(anyhow::Error),
}

struct Row {
    subject: String,
    outcome: Outcome,
    target: Option<Target>,
    /// Its ratio in the run that this one is compared with.
    saved: Option<f64>,
}

impl Row {
    fn ratio(&self) -> Option<f64> {
        let Outcome::Measured([first, second]) = self.outcome else { return None };
        Some(first / second)
    }

    /// Whether the target is met, if there is a target and a measurement.
    fn met(&self) -> Option<bool> {
        let ratio = self.ratio()?;
        Some(match self.target? {
            Target::AtMost(limit) => ratio <= limit,
            Target::AtLeast(limit) => ratio >= limit,
            Target::Below(limit) => ratio < limit,
        })
    }

    fn cells(&self) -> [String; 8] {
        let [first, second] = match self.outcome {
            Outcome::Measured(values) => values.map(figure),
            _ => Default::default(),
        };
        let [ratio, saved] = [self.ratio(), self.saved]
            .map(|ratio| ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default());
        let change = self.ratio().zip(self.saved).map(|(now, saved)| 100.0 * (now / saved - 1.0));
        let change = change.map(|percent| format!("{percent:+.1}%")).unwrap_or_default();
        let target = match self.target {
            Some(Target::AtMost(limit)) => format!("<= {limit}"),
            Some(Target::AtLeast(limit)) => format!(">= {limit}"),
            Some(Target::Below(limit)) => format!("< {limit}"),
            None => String::new(),
        };
        let result = match (&self.outcome, self.met()) {
            (Outcome::Skipped(why), _) => why,
            (Outcome::Failed(_), _) => "failed",
            (_, Some(true)) => "met",
            (_, Some(false)) => "missed",
            (_, None) => "",
        };
        [self.subject.clone(), first, second, ratio, target, result.into(), saved, change]
    }
}

/// Three significant digits, or all those before the point.
fn figure(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.0$}", if value.fract() == 0.0 { 0 } else { decimals })
}

pub struct Table {
    title: &'static str,
    columns: [&'static str; 2],
    notes: Vec<String>,
    rows: Vec<Row>,
}

impl Table {
    /// A table of the ratio of the first column to the second.
    pub fn new(title: &'static str, columns: [&'static str; 2]) -> Self {
        Self { title, columns, notes: Vec::new(), rows: Vec::new() }
    }

    pub fn noting(mut self, note: &str) -> Self {
        self.note(note);
        self
    }

    /// Adds a line under the title, unless it is there already.
    pub fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }

    pub fn row(&mut self, subject: &str, values: Result<[f64; 2]>, target: Option<Target>) {
        let values = values.and_then(|[first, second]| {
            ensure!((first / second).is_finite(), "{first} and {second} have no ratio");
            Ok([first, second])
        });
        let outcome = values.map_or_else(Outcome::Failed, Outcome::Measured);
        self.rows.push(Row { subject: subject.into(), outcome, target, saved: None });
    }

    /// Adds a row that cannot be measured on this machine.
    pub fn skip(&mut self, subject: &str, why: &'static str, target: Option<Target>) {
        let outcome = Outcome::Skipped(why);
        self.rows.push(Row { subject: subject.into(), outcome, target, saved: None });
    }

    /// Shows each ratio beside that of an earlier run.
    pub fn compare(&mut self, earlier: &Figures) {
        for row in &mut self.rows {
            let saved = earlier.get(self.title).and_then(|rows| rows.get(&row.subject));
            row.saved = saved.map(|[first, second]| first / second);
        }
    }

    pub fn add_to(&self, figures: &mut Figures) {
        for row in &self.rows {
            if let Outcome::Measured(values) = row.outcome {
                figures.entry(self.title.into()).or_default().insert(row.subject.clone(), values);
            }
        }
    }
}

/// How many rows met their target, missed it, and could not be measured.
pub fn tally(tables: &[Table]) -> [usize; 3] {
    let count = |keep: fn(&&Row) -> bool| tables.iter().flat_map(|t| &t.rows).filter(keep).count();
    [
        count(|row| row.met() == Some(true)),
        count(|row| row.met() == Some(false)),
        count(|row| matches!(row.outcome, Outcome::Failed(_))),
    ]
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.rows.is_empty() {
            return Ok(());
        }
        writeln!(f, "## {}", self.title)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        writeln!(f)?;

        let [first, second] = self.columns;
        let header = ["", first, second, "ratio", "target", "result", "saved", "change"];
        let shown = if self.rows.iter().any(|row| row.saved.is_some()) { 8 } else { 6 };
        let mut lines = vec![header.map(String::from)];
        lines.extend(self.rows.iter().map(Row::cells));
        let widths: [usize; 8] =
            std::array::from_fn(|i| lines.iter().map(|line| line[i].len()).fold(3, usize::max));
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for line in lines {
            for (column, (cell, width)) in line.iter().zip(widths).take(shown).enumerate() {
                match column {
                    1..=3 | 6.. => write!(f, "| {cell:>width$} ")?,
                    _ => write!(f, "| {cell:width$} ")?,
                }
            }
            writeln!(f, "|")?;
        }
        for row in &self.rows {
            if let Outcome::Failed(error) = &row.outcome {
                writeln!(f, "\n{}: {error:#}", row.subject)?;
            }
        }
        writeln!(f)
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn rows_are_judged_against_their_targets() {
        let mut table = Table::new("speed", ["ours", "theirs"]);
        table.note("On lavapipe.");
        table.note("On lavapipe.");
        table.row("equal", Ok([80.0, 80.0]), Some(Target::AtMost(1.0)));
        table.row("slow", Ok([1234.5, 1000.0]), Some(Target::AtMost(1.1)));
        table.row("gain", Ok([0.013, 0.01]), Some(Target::AtLeast(1.4)));
        table.row("free", Ok([1.5, 3.0]), None);
        table.row("zero", Ok([1.0, 0.0]), Some(Target::AtLeast(1.0)));
        table.row("wrong", Err(anyhow!("wrong outputs")), None);
        let expected = "\
## speed
On lavapipe.

|       |   ours | theirs | ratio | target | result |
| ----- | ------ | ------ | ----- | ------ | ------ |
| equal |     80 |     80 | 1.000 | <= 1   | met    |
| slow  |   1234 |   1000 | 1.234 | <= 1.1 | missed |
| gain  | 0.0130 | 0.0100 | 1.300 | >= 1.4 | missed |
| free  |   1.50 |      3 | 0.500 |        |        |
| zero  |        |        |       | >= 1   | failed |
| wrong |        |        |       |        | failed |

zero: 1 and 0 have no ratio

wrong: wrong outputs

";
        assert_eq!(table.to_string(), expected);
        assert_eq!(tally(&[table]), [1, 2, 2]);
    }

    #[test]
    fn a_saved_run_is_shown_beside_this_one_and_a_skip_is_no_failure() {
        let run = |time| {
            let mut table = Table::new("speed", ["ours", "theirs"]);
            table.row("here", Ok([time, 4.0]), Some(Target::Below(1.0)));
            table.skip("there", "no GPU", Some(Target::AtMost(1.0)));
            table
        };
        let mut saved = Figures::default();
        let mut table = run(4.0);
        run(5.0).add_to(&mut saved);
        table.compare(&saved);
        let expected = "\
## speed

|       | ours | theirs | ratio | target | result | saved | change |
| ----- | ---- | ------ | ----- | ------ | ------ | ----- | ------ |
| here  |    4 |      4 | 1.000 | < 1    | missed | 1.250 | -20.0% |
| there |      |        |       | <= 1   | no GPU |       |        |

";
        assert_eq!(table.to_string(), expected);
        assert_eq!(tally(&[table]), [0, 1, 0]);
    }
}
