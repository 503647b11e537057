//! What each command prints and writes when all is well.

use serde_json::Value;
use streamloom::{Tensor, npy};

use crate::writer::{BFLOAT16, FLOAT, floats, input, model, node};
use crate::{Folder, backends, check_contains, row};

#[test]
fn devices_accounts_for_every_backend() {
    let ran = Folder::new().run("devices");
    let present = backends();
    for backend in streamloom::Backend::ALL.iter().map(|backend| backend.name()) {
        let line = ran.success().lines().find(|line| line.starts_with(backend));
        let first = line.and_then(|line| line.split_whitespace().nth(1));
        assert_eq!(
            first,
            Some(if present.contains(&backend) { "0" } else { "none:" }),
            "{}",
            ran.out
        );
    }
}

#[test]
fn run_names_its_device_and_saves_outputs_by_name() {
    for backend in backends() {
        let folder = Folder::new();
        let ran = folder.run(&format!(
            "run model.onnx --backend {backend} --inputs inputs.npz --output out.npz"
        ));
        check_contains(
            ran.success(),
            &[&format!("{backend}: "), "scores: float32[1, 3]", "max 9.0"],
        );
        assert!(!ran.out.contains("made up"), "{}", ran.out);
        let scores = Tensor::new([1, 3], vec![9.0f32, 1.0, 0.0]).unwrap();
        let expected = [("scores".into(), scores), ("negated".into(), row(&[-1, -1, 0]))];
        assert_eq!(npy::read_npz(folder.path("out.npz")).unwrap(), expected);
    }
}

#[test]
fn one_input_takes_the_place_of_its_namesake() {
    let folder = Folder::new();
    let header =
        b"\x93NUMPY\x01\x00\x3a\x00{'descr': '<i8', 'fortran_order': False, 'shape': (1, 3)}\n";
    folder.write("mask.npy", [header, row(&[2, 2, 2]).as_bytes()].concat());
    let ran = folder.run("run model.onnx --backend cpu --inputs inputs.npz --input mask=mask.npy");
    check_contains(ran.success(), &["min 2.0", "max 18.0"]);
}

#[test]
fn made_up_inputs_are_announced_sized_and_seeded() {
    let run = || Folder::new().run("run model.onnx --backend cpu --dim batch=2 --dim sequence=7");
    let ran = run();
    check_contains(ran.success(), &["made up", "ids: int64[2, 7]", "scores: float32[2, 7]"]);
    assert_eq!((&*ran.out, &*ran.err), (run().success(), ""));
}

#[test]
fn made_up_sizes_suit_the_weights_and_a_decoders_mask() {
    use crate::writer::{FLOAT, floats, input, model, node};

    let folder = Folder::new();
    let inputs = [
        input("new", FLOAT, "length width"),
        input("old", FLOAT, "past_length 3"),
        input("mask", FLOAT, "total 1"),
        input("named", FLOAT, "past_length+length"),
    ];
    let nodes = [
        node("MatMul", "new weights", "keys"),
        node("Concat", "old keys", "all").with("axis", 0),
        node("Mul", "all mask", "y"),
    ];
    let weights = floats("weights", &[2, 3], &[1.0; 6]);
    folder.write("decoder.onnx", model(17, &inputs, &[weights], &nodes, "y"));
    let run = |options| folder.run(&format!("run decoder.onnx --backend cpu {options}"));
    let first_step = ["new: float32[4, 2]", "old: float32[0, 3]", "y: float32[4, 3]"];
    check_contains(run("--dim length=4").success(), &first_step);
    let later = ["named: float32[9]", "y: float32[9, 3]"];
    check_contains(run("--dim length=4 --dim past_length=5").success(), &later);
}

#[test]
fn auto_takes_the_cpu_over_a_software_device() {
    let folder = Folder::new();
    let hidden = [("CUDA_VISIBLE_DEVICES", ""), ("CUDA_EMULATOR_DEVICES", "0")];
    let run = |line| folder.run_with(line, |command| command.envs(hidden));
    let has_gpu = run("devices").success().lines().any(|line| {
        !line.starts_with("cpu") && !line.contains("none:") && !line.contains("software")
    });
    assert_eq!(run("run model.onnx").success().starts_with("device   cpu: "), !has_gpu);
}

#[test]
fn rust_log_shows_a_span_for_each_stage() {
    let ran =
        Folder::new().run_with("run model.onnx --backend cpu", |it| it.env("RUST_LOG", "info"));
    assert!(!ran.success().contains("INFO"), "{}", ran.out);
    for span in ["load", "plan", "compile", "run"] {
        let closes = |line: &str| {
            let spans = line.split_once("INFO ").and_then(|it| it.1.split_once(": streamloom"));
            let innermost = spans.and_then(|it| it.0.rsplit(':').next());
            innermost.is_some_and(|it| it.starts_with(span)) && line.contains("time.busy")
        };
        assert!(ran.err.lines().any(closes), "no span `{span}` in:\n{}", ran.err);
    }
}

#[test]
fn every_example_in_the_help_is_right_usage() {
    let folder = Folder::new();
    for command in ["", "run", "plan", "check", "compile", "bench", "serve", "completions"] {
        let help = folder.run(&format!("{command} --help"));
        let examples = help.success().split_once("Examples:\n").expect(command).1.lines();
        for example in examples.filter_map(|line| line.strip_prefix("  streamloom ")) {
            // Each is parsed in full, and then fails on a model that is not there, or has no need of one.
            let line =
                example.split(['>', '#']).next().unwrap().replace(" model.onnx", " lost.onnx");
            let ran =
                folder.run(&line.replace("8000", "0").replace("0.0.0.0", "127.0.0.1 --port 0"));
            assert_ne!(ran.status, Some(2), "`{example}` said: {}", ran.err);
        }
    }
}

#[cfg(unix)]
#[test]
fn bash_completes_commands_options_and_backends() {
    let folder = Folder::new();
    folder.write("complete.bash", folder.run("completions bash").success());
    for (words, completion) in
        [("se", "serve"), ("serve --max-q", "--max-queue"), ("run --backend cu", "cuda")]
    {
        let script = format!(
            "source complete.bash; COMP_WORDS=(streamloom {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _streamloom streamloom ${{COMP_WORDS[COMP_CWORD]}} ${{COMP_WORDS[COMP_CWORD - 1]}}; echo ${{COMPREPLY[@]}}"
        );
        let mut bash = std::process::Command::new("bash");
        let output = bash.args(["-c", &script]).current_dir(&folder.0).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), completion);
    }
}

#[test]
fn no_progress_is_shown_to_a_pipe() {
    for command in ["run", "plan", "bench --seconds 0"] {
        let ran = Folder::new().run(&format!("{command} model.onnx --backend cpu"));
        assert!(!ran.success().contains(['\r', '\x1b']) && ran.err.is_empty(), "{}", ran.err);
    }
}

#[track_caller]
fn numbers<const N: usize>(json: &Value, names: [&str; N]) -> [f64; N] {
    names.map(|name| json[name].as_f64().unwrap_or_else(|| panic!("no `{name}` in {json:#}")))
}

#[test]
fn plan_reports_its_figures_for_a_device_that_is_not_there() {
    let folder = Folder::new();
    for (option, streams) in [("1", 1.0), ("full", 2.0)] {
        let line = format!("plan model.onnx --target h100 --json --streams {option}");
        let json = folder.run_with(&line, |it| it.env("CUDA_EMULATOR_DEVICES", "0")).json();
        let [kernels, used, waits] = numbers(&json, ["kernels", "streams", "waits"]);
        assert!(kernels == 3.0 && used >= streams && (waits > 0.0) == (streams > 1.0), "{json:#}");
        let [arena, live] = numbers(&json, ["arena_bytes", "peak_live_bytes"]);
        assert!(0.0 < live && live <= arena, "{json:#}");
        let [serial, makespan, bound] = numbers(&json, ["serial_us", "makespan_us", "bound_us"]);
        assert!(0.0 < bound && bound <= makespan.min(serial) * (1.0 + 1e-9), "{json:#}");
    }
    check_contains(folder.run("plan model.onnx --target h100").success(), &["H100", "kernels"]);
}

#[test]
fn drawings_name_the_kernels_and_escape_them() {
    let folder = Folder::new();
    folder.run("plan model.onnx --target h100 --svg plan.svg --dot plan.dot").success();
    let svg = folder.read("plan.svg");
    let dot = folder.read("plan.dot");
    check_contains(&svg, &["<svg", "lookup", "project &lt;&amp;", "</svg>"]);
    check_contains(&dot, &["digraph", "lookup", "->", "\\\"all\\\""]);
    assert!(!svg.contains("<&"), "{svg}");
}

/// The name and text of each file that `plan` with these options emits.
fn emitted(folder: &Folder, options: &str) -> Vec<(String, String)> {
    folder.run(&format!("plan {options} --emit new/kernels")).success();
    let read = |entry: std::io::Result<std::fs::DirEntry>| {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let text = folder.read(&format!("new/kernels/{name}"));
        (name, text)
    };
    let files = folder.path("new/kernels").read_dir().unwrap().map(read).collect();
    std::fs::remove_dir_all(folder.path("new")).unwrap();
    files
}

#[test]
fn plan_emits_each_distinct_kernel_once() {
    let folder = Folder::new();
    // The two negations are one kernel, and the third map is another of the same name.
    let inputs = ["a", "b", "c"].map(|name| input(name, FLOAT, "8"));
    let nodes =
        [node("Neg", "a", "x"), node("Neg", "b", "y"), node("Exp", "c", "z").named("two\nlines")];
    folder.write("maps.onnx", model(13, &inputs, &[], &nodes, "x y z"));
    let mut targets = vec![("--target h100", ".cu", "__global__")];
    if backends().contains(&"wgpu") {
        targets.push(("--backend wgpu", ".wgsl", "@compute"));
    }
    for (device, extension, entry) in targets {
        let files = emitted(&folder, &format!("maps.onnx {device}"));
        assert_eq!(files.len(), 2, "{files:?}");
        assert!(files.iter().all(|(name, text)| name.ends_with(extension) && text.contains(entry)));
        let heading = r#"// First launched for "two\nlines", "#;
        assert!(files.iter().any(|(_, text)| text.starts_with(heading)), "{files:?}");
    }
}

#[test]
fn plan_emits_the_kernels_of_its_precision_and_overlap() {
    let folder = Folder::new();
    let weights = floats("w", &[64, 64], &[1.0; 64 * 64]);
    let product = [node("MatMul", "x w", "y")];
    folder
        .write("product.onnx", model(13, &[input("x", FLOAT, "64 64")], &[weights], &product, "y"));
    for (option, expected) in [
        ("", [false, false]),
        ("--precision tf32", [true, false]),
        ("--precision f16", [true, false]),
        ("--overlap-launches", [false, true]),
    ] {
        let files = emitted(&folder, &format!("product.onnx --target h100 {option}"));
        let has = |instruction| files.iter().any(|(_, text)| text.contains(instruction));
        assert_eq!(["mma.sync", "griddepcontrol"].map(has), expected, "{option}");
    }
}

#[test]
fn bfloat16_passes_through_files_as_float32() {
    let folder = Folder::new();
    let inputs = [input("x", BFLOAT16, "2")];
    folder.write("negate.onnx", model(13, &inputs, &[], &[node("Neg", "x", "y")], "y"));
    folder.save("x.npz", &[("x", Tensor::new([2], vec![257.0f32, 2f32.powi(100)]).unwrap())]);
    let ran = folder.run("run negate.onnx --backend cpu --inputs x.npz --output y.npz");
    check_contains(ran.success(), &["y: bfloat16[2]", "max -256.0"]);
    check_contains(&ran.err, &["input `x` is float32, and was converted to bfloat16"]);
    let expected = Tensor::new([2], vec![-256.0f32, -2f32.powi(100)]).unwrap();
    assert_eq!(npy::read_npz(folder.path("y.npz")).unwrap(), [("y".into(), expected)]);
}

#[test]
fn nibbles_and_8_bit_floats_pass_through_files_as_wider_types() {
    let folder = Folder::new();
    let inputs = [input("a", 22, "2"), input("b", 17, "2")];
    folder.write("echo.onnx", model(21, &inputs, &[], &[], "a b"));
    check_contains(folder.run("run echo.onnx --backend cpu").success(), &["a: int4[2]"]);
    let run = |a: [i8; 2], b: [f32; 2]| {
        let arrays = [
            ("a", Tensor::new([2], a.into()).unwrap()),
            ("b", Tensor::new([2], b.into()).unwrap()),
        ];
        folder.save("x.npz", &arrays);
        folder.run("run echo.onnx --backend cpu --inputs x.npz --output y.npz")
    };
    check_contains(run([-8, 7], [1.1, -448.0]).success(), &["b: float8e4m3fn[2]", "min -448.0"]);
    let written = npy::read_npz(folder.path("y.npz")).unwrap();
    assert_eq!(written[0].1.as_slice::<i8>().unwrap(), [-8, 7]);
    assert_eq!(written[1].1.as_slice::<f32>().unwrap(), [1.125, -448.0]);
    run([8, 0], [0.0; 2]).check_failure(1, &["`a` holds 8", "int4"]);
    let ran = run([0; 2], [500.0, 0.0]);
    assert_eq!(ran.status, Some(1));
    check_contains(&ran.err, &["too large for the model's float8e4m3fn"]);
}

#[test]
fn bench_reports_its_figures() {
    let folder = Folder::new();
    for (options, replays) in [("--clients 2", true), ("--no-replay", false)] {
        let json = folder
            .run(&format!("bench model.onnx --backend cpu --json --seconds 0 {options}"))
            .json();
        assert!(json["backend"] == "cpu" && json["device"].is_string(), "{json:#}");
        let [median, p99, runs, replayed, compiles] =
            numbers(&json, ["median_ms", "p99_ms", "runs", "replayed_runs", "compiles"]);
        assert!(0.0 < median && median <= p99 && compiles == 0.0, "{json:#}");
        assert!(runs > 0.0 && replayed == if replays { runs } else { 0.0 }, "{json:#}");
        let others = ["runs_per_second", "submit_us", "first_result_ms", "peak_device_bytes"];
        assert!(numbers(&json, others).iter().all(|number| *number > 0.0), "{json:#}");
    }
    check_contains(
        folder.run("bench model.onnx --backend cpu --seconds 0").success(),
        &["median", "made up"],
    );
}

#[test]
fn a_trace_times_every_kernel_and_its_profile_feeds_the_planner() {
    for backend in backends() {
        let folder = Folder::new();
        let model = format!("model.onnx --backend {backend}");
        folder.run(&format!("run {model} --trace trace.json --save-profile times.json")).success();
        let trace: Value = serde_json::from_str(&folder.read("trace.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap();
        for name in ["lookup", "project <&\"all\">", "negate"] {
            let event = events.iter().find(|event| event["ph"] == "X" && event["name"] == name);
            let times = numbers(event.unwrap_or(&trace), ["ts", "dur", "tid"]);
            assert!(times.iter().all(|time| *time >= 0.0), "{trace}");
        }
        let profiled = |option| {
            folder.run(&format!("plan {model} --json {option}")).json()["profiled_kernels"].clone()
        };
        assert_eq!([profiled(""), profiled("--profile times.json")], [0, 3], "on {backend}");
    }
}
