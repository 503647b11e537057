//! The summary, the SVG and the DOT.

use expect_test::expect;

use super::*;

const HOSTILE: &str = "</title><script>&amp;]]>\"]; t9 [x=\"\\N\n\0\u{ffff}é\\";

fn hostile() -> Plan {
    let (mut net, _) = Net::new(16);
    let x = net.input(HOSTILE);
    let y = net.layer(HOSTILE, x);
    let mut device = DeviceInfo::h100();
    device.name = HOSTILE.into();
    plan_with(&device, net.finish(&[y]), &Options::default()).unwrap()
}

#[test]
fn names_stay_text_in_svg() {
    let svg = hostile().to_svg();
    for tag in svg.split('<').skip(1) {
        let name = tag.trim_start_matches('/').split([' ', '>']).next().unwrap();
        assert!(["svg", "style", "rect", "title", "text", "line"].contains(&name), "<{tag}");
        assert_eq!(tag.matches('>').count(), 1, "<{tag}");
    }
    let shown =
        "&lt;/title&gt;&lt;script&gt;&amp;amp;]]&gt;\"]; t9 [x=\"\\N\u{fffd}\u{fffd}\u{fffd}é\\";
    // The heading, the upload and the kernel, and their two values in the arena.
    assert_eq!((svg.matches(shown).count(), svg.matches("script").count()), (5, 5));
}

#[test]
fn names_stay_text_in_dot() {
    let dot = hostile().to_dot();
    let mut outside = String::new();
    let mut quoted = false;
    let mut characters = dot.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => assert!(matches!(characters.next(), Some('"' | '\\' | 'n')), "{dot}"),
            _ if quoted => assert!(!character.is_control(), "{dot}"),
            _ => outside.push(character),
        }
    }
    expect![[r#"
        digraph plan {
          node [style=filled, fontname=];
          t0 [label=, shape=ellipse, fillcolor=];
          t1 [label=, shape=box, fillcolor=];
          t0 -> t1;
          t2 [label=, shape=ellipse, fillcolor=];
          t1 -> t2;
        }
    "#]]
    .assert_eq(&outside);
    assert!(dot.contains("<script>&amp;amp;"), "{dot}");
}

#[test]
fn the_svg_shows_every_task_value_and_wait() {
    let svg = plan(diamond(), Streams::AtMost(2)).to_svg();
    assert_eq!(svg.matches("<title>").count(), 6 + 5);
    assert_eq!(svg.matches("class=\"wait\"").count(), 2);

    let empty = plan(Net::new(4).0.finish(&[]), Streams::Auto).to_svg();
    assert!(!["<title>", "NaN", "inf"].iter().any(|text| empty.contains(text)), "{empty}");
}

#[test]
fn the_dot_of_a_diamond() {
    expect![[r##"
        digraph plan {
          node [style=filled, fontname="sans-serif"];
          t0 [label="upload x\nstream 0, 3 µs", shape=ellipse, fillcolor="#56b4e9"];
          t1 [label="a\nstream 0, 3 µs", shape=box, fillcolor="#56b4e9"];
          t0 -> t1;
          t2 [label="b\nstream 0, 3 µs", shape=box, fillcolor="#56b4e9"];
          t1 -> t2;
          t3 [label="c\nstream 1, 3 µs", shape=box, fillcolor="#e69f00"];
          t1 -> t3 [style=bold];
          t4 [label="d\nstream 0, 3 µs", shape=box, fillcolor="#56b4e9"];
          t2 -> t4;
          t3 -> t4 [style=bold];
          t5 [label="download y0\nstream 0, 3 µs", shape=ellipse, fillcolor="#56b4e9"];
          t4 -> t5;
        }
    "##]]
    .assert_eq(&plan(diamond(), Streams::AtMost(2)).to_dot());
}

#[test]
fn the_summary_of_a_diamond() {
    expect![[r#"
        device   NVIDIA H100 (described)
        kernels  4
        streams  2, with 2 waits
        memory   49.2 kB of arena (49.2 kB alive at most on one stream), 16.4 kB of weights
        time     15 µs (17 µs on one stream, 14 µs at best), modelled"#]]
    .assert_eq(&plan(diamond(), Streams::AtMost(2)).summary().to_string());
}
