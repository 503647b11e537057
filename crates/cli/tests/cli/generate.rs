//! `streamloom generate`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::writer::{FLOAT, INT64, floats, input, integers, model, node};
use crate::{Folder, backends, check_contains, skip};

const WORDS: [&str; 8] = ["zero", "one", "two", "three", "four", "five", "six", "end"];

/// A decoder whose next token is the sum of all so far, modulo 8. So every entry of its cache counts.
fn adder() -> Vec<u8> {
    let inputs = [input("input_ids", INT64, "batch new"), input("past.0", FLOAT, "batch 1 seen 1")];
    let nodes = [
        node("Gather", "values input_ids", "entries"),
        node("Unsqueeze", "entries outer", "new"),
        node("Concat", "past.0 new", "present.0").with("axis", 2),
        node("ReduceSum", "present.0 time", "sum").with("keepdims", 0),
        node("Mod", "sum eight", "rest").with("fmod", 1),
        node("Sub", "rest values", "distance"),
        node("Abs", "distance", "penalty"),
        node("Neg", "penalty", "logits"),
    ];
    let constants = [
        floats("values", &[8], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]),
        floats("eight", &[], &[8.0]),
        integers("outer", &[1, 3]),
        integers("time", &[2]),
    ];
    model(13, &inputs, &constants, &nodes, "logits present.0")
}

/// The folder `adder` is laid out as a repository on the hub is.
fn with_adder() -> Folder {
    let folder = Folder::new();
    let vocabulary =
        serde_json::Map::from_iter((0..).zip(WORDS).map(|(id, it)| (it.into(), id.into())));
    let tokenizer = json!({
        "model": { "type": "WordLevel", "vocab": vocabulary, "unk_token": "zero" },
        "pre_tokenizer": { "type": "Whitespace" },
        "truncation": { "max_length": 1, "strategy": "LongestFirst", "stride": 0 },
    });
    let template = "{% for it in messages %}\n{{ it.content.strip() }} {% if it.role == 'user' %}one {% endif %}{% endfor %}";
    folder.write("adder/onnx/model.onnx", adder());
    folder.write("adder/tokenizer.json", tokenizer.to_string());
    folder.write("adder/config.json", "\u{feff}{\r\n\"max_position_embeddings\": 300\r\n}");
    let settings = json!({ "chat_template": template, "eos_token": { "content": "end" } });
    folder.write("adder/tokenizer_config.json", settings.to_string());
    folder
}

#[test]
fn a_text_is_continued_until_its_end_or_a_limit() {
    let folder = with_adder();
    for backend in backends() {
        let line = format!("generate adder/onnx --prompt three --max-tokens 6 --backend {backend}");
        assert_eq!(folder.run(&line).success(), "three six four zero zero zero\n");
    }
    let generate = |options: &str| folder.run(&format!("generate adder/onnx/model.onnx {options}"));
    assert_eq!(generate("--tokens 3,4").success(), "\n");
    let report = generate("--tokens 3,4 --ignore-end --max-tokens 3 --json").json();
    assert_eq!((&report["tokens"], &report["text"]), (&json!([7, 6, 4]), &json!("end six four")));
    assert!(report["tokens_per_second"].is_f64() && report["first_token_ms"].is_f64());

    // A long prompt goes in chunks, and the text stops when the context is full.
    let full = generate(&format!("--tokens {}1", "1,".repeat(298)));
    assert_eq!(full.success(), "three six\n");
    check_contains(&full.err, &["context is full"]);
}

#[test]
fn a_seed_decides_what_is_drawn() {
    let folder = with_adder();
    let drawn = |seed: u32| {
        let options = "--tokens 1 --max-tokens 40 --ignore-end --temperature 5 --top-k 6 --json";
        folder.run(&format!("generate adder/onnx {options} --random-seed {seed}")).json()["tokens"]
            .clone()
    };
    assert_eq!(drawn(1), drawn(1));
    assert_ne!(drawn(1), drawn(2));
}

#[test]
fn a_chat_remembers_its_turns_and_takes_messages_as_text() {
    let folder = with_adder();
    let mut command = folder.command("generate adder/onnx --chat --max-tokens 2");
    let mut chat = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    chat.stdin.take().unwrap().write_all(b"two\r\n\n{{ four }}\n").unwrap();
    let output = chat.wait_with_output().unwrap();
    // 2 + 1, and then 2 + 1 + 3 + 6 + 4 + 1.
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "three six\none two\n");
    assert!(output.status.success());
}

#[test]
fn what_cannot_be_continued_is_refused() {
    let folder = with_adder();
    let too_long = format!("adder/onnx --tokens {}1", "1,".repeat(300));
    for (arguments, status, expected) in [
        ("model.onnx --tokens 1", 1, "is not a decoder of text: it takes `ids`"),
        ("model.onnx --prompt hello", 1, "no `tokenizer.json` beside the model"),
        ("adder --tokens 1", 1, "cannot read `adder/model.onnx`"),
        ("adder/onnx --tokens 8", 1, "holds the index 8"),
        ("adder/onnx --prompt=", 1, "the prompt is empty"),
        (&too_long, 1, "the prompt has 301 tokens, but the model's context holds 300"),
        ("adder/onnx", 2, "--prompt"),
        ("adder/onnx --tokens 1 --top-k 2", 2, "--temperature"),
        ("adder/onnx --tokens 1 --temperature nan", 2, "give 0, or a number"),
    ] {
        folder.run(&format!("generate {arguments}")).check_failure(status, &[expected]);
    }
    let endless = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}";
    for (settings, expected) in [
        (json!({}).to_string(), "no chat template"),
        (json!({ "chat_template": "{{ raise_exception('No users') }}" }).to_string(), "No users"),
        (json!({ "chat_template": endless }).to_string(), "chat template failed"),
        ("{".into(), "`tokenizer_config.json` is not JSON"),
    ] {
        folder.write("adder/tokenizer_config.json", settings);
        folder.run("generate adder/onnx --chat --prompt one").check_failure(1, &[expected]);
    }
}

/// The tokens that ONNX Runtime gives for the same options.
fn reference_tokens(python: &Path, model: &Path, options: &str) -> Value {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/python/greedy.py");
    let mut command = Command::new(python);
    let output =
        command.arg("-B").arg(script).arg(model).args(options.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["tokens"].clone()
}

#[test]
fn greedy_tokens_are_onnx_runtimes() {
    let [python, models] = ["STREAMLOOM_TEST_PYTHON", "STREAMLOOM_TEST_MODELS"]
        .map(|name| std::env::var_os(name).map(PathBuf::from));
    let Some((python, models)) = python.zip(models) else {
        return skip("greedy tokens: the tests' Python and models are not at hand");
    };
    let mut cases = vec![("distilgpt2", 24, &["cpu"][..])];
    if std::env::var_os("STREAMLOOM_TEST_FULL").is_some_and(|value| value == "1") {
        cases.push(("smollm2", 128, &["cpu", "vulkan"]));
        cases.push(("two_layers_f16", 12, &["cpu", "vulkan", "wgpu", "cuda"]));
    }
    let folder = Folder::new();
    for (name, count, wanted) in cases {
        let model = models.join(format!("{name}.onnx"));
        let options = format!("--tokens 504,1450,970,288,835,253,1789,314 --max-tokens {count}");
        let expected = reference_tokens(&python, &model, &options);
        for backend in backends().into_iter().filter(|backend| wanted.contains(backend)) {
            let line = format!("generate {options} --ignore-end --json --backend {backend}");
            let report = folder.run_with(&line, |command| command.arg(&model)).json();
            assert_eq!(report["tokens"], expected, "{name} on {backend}");
        }
    }
}
