use super::{colour, escaped, show_bytes, show_time};
use crate::Plan;

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 62.0;
/// The height of a stream's row and of a command in it.
const LANE: f64 = 34.0;
const BAR: f64 = 20.0;
const ARENA: f64 = 190.0;

fn xml(text: &str) -> String {
    escaped(text, |character| match character {
        '<' => Some("&lt;"),
        '>' => Some("&gt;"),
        '&' => Some("&amp;"),
        _ => None,
    })
}

fn text(x: f64, y: f64, anchor: &str, content: &str) -> String {
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{}</text>\n", xml(content))
}

fn line([x1, y1]: [f64; 2], [x2, y2]: [f64; 2], class: &str) -> String {
    format!(
        "<line class=\"{class}\" x1=\"{x1:.1}\" y1=\"{y1:.1}\" x2=\"{x2:.1}\" y2=\"{y2:.1}\"/>\n"
    )
}

fn bar([left, right]: [f64; 2], top: f64, height: f64, fill: &str, title: &str) -> String {
    let width = (right - left).max(0.5);
    let height = height.max(0.5);
    let title = xml(title);
    format!(
        "<rect x=\"{left:.1}\" y=\"{top:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" fill=\"{fill}\"><title>{title}</title></rect>\n"
    )
}

/// Streams against time with their waits, and below them the arena against the same time.
pub(crate) fn svg(plan: &Plan) -> String {
    let summary = plan.summary();
    let span = summary.makespan_us.max(1.0);
    let x = |us: f64| LEFT + us / span * (RIGHT - LEFT);
    let lane = |stream: usize| TOP + stream as f64 * LANE;
    let arena_top = lane(summary.streams) + 30.0;
    let bottom = arena_top + ARENA;
    let height = bottom + 30.0;
    let mut out = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" width=\"{WIDTH}\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <style>rect {{ stroke: #fff; stroke-width: 0.5 }} .grid {{ stroke: #ddd }} .wait {{ stroke: #333; stroke-width: 0.8 }} .peak {{ stroke: #333; stroke-dasharray: 4 3 }}</style>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n"
    );
    let [makespan, serial] = [summary.makespan_us, summary.serial_us].map(show_time);
    out += &text(
        LEFT,
        22.0,
        "start",
        &format!(
            "{}: {} kernels, {makespan} as planned and {serial} on one stream. Times are modelled.",
            summary.device, summary.kernels
        ),
    );
    out += &text(
        LEFT,
        TOP - 12.0,
        "start",
        &format!("Streams, with {} waits drawn as lines", summary.waits),
    );
    let peak = show_bytes(summary.peak_live_bytes);
    out += &text(
        LEFT,
        arena_top - 10.0,
        "start",
        &format!(
            "Arena, coloured by the stream that writes. One stream would keep {peak} alive (dashed)"
        ),
    );

    let magnitude = 10f64.powf((span / 10.0).log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|it| it * magnitude)
        .into_iter()
        .find(|step| span / step <= 10.0)
        .unwrap_or(span)
        .max(1.0);
    for us in (0..).map(|tick| f64::from(tick) * step).take_while(|us| *us <= span) {
        out += &line([x(us), TOP - 4.0], [x(us), lane(summary.streams) - 10.0], "grid");
        out += &line([x(us), arena_top], [x(us), bottom + 4.0], "grid");
        out += &text(x(us), bottom + 19.0, "middle", &show_time(us));
    }

    for stream in 0..summary.streams {
        out += &text(LEFT - 8.0, lane(stream) + 15.0, "end", &format!("stream {stream}"));
    }
    for command in &plan.commands {
        let stream = command.position.stream.index();
        let title =
            format!("{}: {}", command.label, show_time(command.times[1] - command.times[0]));
        out += &bar(
            command.times.map(x),
            lane(stream),
            BAR,
            if command.cost.is_some() { colour(stream) } else { "#bbb" },
            &title,
        );
    }
    for (command, earlier) in plan
        .commands
        .iter()
        .flat_map(|command| command.waits.iter().map(move |id| (command, &plan.commands[*id])))
    {
        let [from, to] = [earlier, command].map(|it| lane(it.position.stream.index()) + BAR / 2.0);
        out += &line([x(earlier.times[1]), from], [x(command.times[0]), to], "wait");
    }

    let top = plan
        .values
        .iter()
        .map(|value| value.offset + value.bytes)
        .fold(summary.peak_live_bytes.max(1), u64::max);
    let y = |offset: u64| bottom - offset as f64 / top as f64 * ARENA;
    for value in &plan.values {
        let upper = y(value.offset + value.bytes);
        let title = format!("{}: {}", value.name, show_bytes(value.bytes));
        out +=
            &bar(value.times.map(x), upper, y(value.offset) - upper, colour(value.stream), &title);
    }
    out += &line([LEFT, y(summary.peak_live_bytes)], [RIGHT, y(summary.peak_live_bytes)], "peak");
    out += &text(LEFT - 8.0, arena_top + 10.0, "end", &show_bytes(top));
    out += &text(LEFT - 8.0, bottom, "end", "0");
    out + "</svg>\n"
}
