//! Pictures of plans. Names come from model files, so each format escapes them.

mod dot;
mod svg;

pub(crate) use dot::dot;
pub(crate) use svg::svg;

/// One for each stream, in turn. They stay apart for readers with the common colour deficiencies.
const COLOURS: [&str; 8] =
    ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#0072b2", "#d55e00", "#999999"];

fn colour(stream: usize) -> &'static str {
    COLOURS[stream % COLOURS.len()]
}

pub(crate) fn show_bytes(bytes: u64) -> String {
    match bytes {
        ..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

pub(crate) fn show_time(us: f64) -> String {
    if us < 10_000.0 { format!("{us:.0} µs") } else { format!("{:.1} ms", us / 1e3) }
}

/// `text` with each character replaced as `escape` says, and without any that XML forbids.
fn escaped(text: &str, escape: impl Fn(char) -> Option<&'static str>) -> String {
    text.chars().fold(String::new(), |mut out, character| {
        match escape(character) {
            Some(replacement) => out.push_str(replacement),
            None if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') => {
                out.push('\u{fffd}')
            }
            None => out.push(character),
        }
        out
    })
}
