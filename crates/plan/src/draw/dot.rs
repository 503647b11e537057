use super::{colour, escaped, show_time};
use crate::Plan;

/// Each command in its stream's colour, with an arrow for each dependency. Those that take a wait are
/// bold, and waits that only guard reused memory are dashed.
pub(crate) fn dot(plan: &Plan) -> String {
    let mut out = String::from("digraph plan {\n  node [style=filled, fontname=\"sans-serif\"];\n");
    for (id, command) in plan.commands.iter().enumerate() {
        let label = escaped(&command.label, |character| match character {
            '"' => Some("\\\""),
            '\\' => Some("\\\\"),
            '&' => Some("&amp;"),
            _ => None,
        });
        let stream = command.position.stream.index();
        let time = show_time(command.times[1] - command.times[0]);
        let shape = if command.cost.is_some() { "box" } else { "ellipse" };
        let fill = colour(stream);
        out += &format!(
            "  t{id} [label=\"{label}\\nstream {stream}, {time}\", shape={shape}, fillcolor=\"{fill}\"];\n"
        );
        for earlier in &command.dependencies {
            let style = if command.waits.contains(earlier) { " [style=bold]" } else { "" };
            out += &format!("  t{earlier} -> t{id}{style};\n");
        }
        for earlier in
            command.waits.iter().filter(|earlier| !command.dependencies.contains(earlier))
        {
            out += &format!("  t{earlier} -> t{id} [style=dashed];\n");
        }
    }
    out + "}\n"
}
