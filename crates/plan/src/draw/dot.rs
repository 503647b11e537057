use super::{colour, escaped, show_time};
use crate::Plan;

/// Each task in its stream's colour, with an arrow for each dependency. Those that take a wait are
/// bold, and waits that only guard reused memory are dashed.
pub(crate) fn dot(plan: &Plan) -> String {
    let mut out = String::from("digraph plan {\n  node [style=filled, fontname=\"sans-serif\"];\n");
    for (id, task) in plan.tasks.iter().enumerate() {
        let label = escaped(&task.label, |character| match character {
            '"' => Some("\\\""),
            '\\' => Some("\\\\"),
            '&' => Some("&amp;"),
            _ => None,
        });
        let (stream, time) =
            (task.position.stream.index(), show_time(task.times[1] - task.times[0]));
        let (shape, fill) = (if task.cost.is_some() { "box" } else { "ellipse" }, colour(stream));
        out += &format!(
            "  t{id} [label=\"{label}\\nstream {stream}, {time}\", shape={shape}, fillcolor=\"{fill}\"];\n"
        );
        for earlier in &task.dependencies {
            let style = if task.waits.contains(earlier) { " [style=bold]" } else { "" };
            out += &format!("  t{earlier} -> t{id}{style};\n");
        }
        for earlier in task.waits.iter().filter(|earlier| !task.dependencies.contains(earlier)) {
            out += &format!("  t{earlier} -> t{id} [style=dashed];\n");
        }
    }
    out + "}\n"
}
