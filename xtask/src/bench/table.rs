//! Tables of ratios, printed as Markdown.

use std::fmt;

use anyhow::{Result, ensure};

/// A bound on a ratio.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

struct Row {
    subject: String,
    /// The numerator and the denominator, or why they could not be had.
    values: Result<[f64; 2]>,
    target: Option<Target>,
}

impl Row {
    /// Whether the target is met, if there is a target and a measurement.
    fn met(&self) -> Option<bool> {
        let [first, second] = self.values.as_ref().ok()?;
        Some(match self.target? {
            Target::AtMost(limit) => first / second <= limit,
            Target::AtLeast(limit) => first / second >= limit,
        })
    }

    fn cells(&self) -> [String; 6] {
        let [first, second, ratio] = match self.values {
            Ok([first, second]) => {
                [figure(first), figure(second), format!("{:.3}", first / second)]
            }
            Err(_) => Default::default(),
        };
        let target = match self.target {
            Some(Target::AtMost(limit)) => format!("<= {limit}"),
            Some(Target::AtLeast(limit)) => format!(">= {limit}"),
            None => String::new(),
        };
        let result = match self.met() {
            Some(true) => "met",
            Some(false) => "missed",
            None if self.values.is_err() => "failed",
            None => "",
        };
        [self.subject.clone(), first, second, ratio, target, result.into()]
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

    pub fn title(&self) -> &str {
        self.title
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
        self.rows.push(Row { subject: subject.into(), values, target });
    }
}

/// How many rows met their target, missed it, and could not be measured.
pub fn tally(tables: &[Table]) -> [usize; 3] {
    let count = |keep: fn(&&Row) -> bool| tables.iter().flat_map(|t| &t.rows).filter(keep).count();
    [
        count(|row| row.met() == Some(true)),
        count(|row| row.met() == Some(false)),
        count(|row| row.values.is_err()),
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

        let header = ["", self.columns[0], self.columns[1], "ratio", "target", "result"];
        let mut lines = vec![header.map(String::from)];
        lines.extend(self.rows.iter().map(Row::cells));
        let widths: [usize; 6] =
            std::array::from_fn(|i| lines.iter().map(|line| line[i].len()).fold(3, usize::max));
        lines.insert(1, widths.map(|width| "-".repeat(width)));
        for line in lines {
            for (column, (cell, width)) in line.iter().zip(widths).enumerate() {
                match column {
                    1..=3 => write!(f, "| {cell:>width$} ")?,
                    _ => write!(f, "| {cell:width$} ")?,
                }
            }
            writeln!(f, "|")?;
        }
        for row in &self.rows {
            if let Err(error) = &row.values {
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
}
