//! The model's own functions.

use streamloom::ErrorKind::{Invalid, Unsupported};
use streamloom::{Result, Session, Tensor};

use crate::writer::{
    BOOL, FLOAT, INT64, Message, float_attribute, floats, graph, input, model_of, node,
};
use crate::{check, check_refused, counting, load, run};

const DOMAIN: &str = "local";

fn function(name: &str, inputs: &str, outputs: &str, nodes: &[Message]) -> Message {
    let function = Message::default().field(1, name).field(10, DOMAIN).fields(7, nodes);
    function.fields(4, inputs.split_whitespace()).fields(5, outputs.split_whitespace())
}

fn call(name: &str, inputs: &str, outputs: &str) -> Message {
    node(name, inputs, outputs).in_domain(DOMAIN)
}

/// Gives a node the attribute `name`, whose value is that of the call's attribute `to`.
fn referring(node: Message, name: &str, to: &str) -> Message {
    node.field(5, Message::default().field(1, name).field(21, to))
}

fn at_opset(function: Message, version: i64) -> Message {
    function.field(9, Message::default().int(2, version))
}

/// A model at opset 13 whose input `x` has the shape [1, 2, 2].
fn with(functions: &[Message], nodes: &[Message], outputs: &str) -> Result<Session> {
    let graph = graph(&[input("x", FLOAT, "1 2 2")], &[], nodes, outputs);
    load(model_of(13, graph).fields(25, functions).0)
}

#[track_caller]
fn check_outputs(session: Result<Session>, expected: &[(&str, [f32; 4])]) {
    let outputs = run(&session.unwrap(), &[1, 2, 2]);
    expected.iter().for_each(|(name, values)| check(&outputs[*name], &[1, 2, 2], values));
}

#[test]
fn each_call_has_names_of_its_own() {
    // The bodies use the caller's names for other things.
    let functions = [
        function("Twice", "y", "x", &[call("Square", "y", "a"), call("Square", "a", "x")]),
        function("Square", "a", "y", &[node("Neg", "a", "x"), node("Mul", "x x", "y")]),
    ];
    let nodes = [call("Twice", "x", "a"), call("Square", "x", "y")];
    let expected = [("a", [0.0, 1.0, 16.0, 81.0]), ("y", [0.0, 1.0, 4.0, 9.0])];
    check_outputs(with(&functions, &nodes, "a y"), &expected);
}

#[test]
fn an_attribute_comes_from_the_call_then_the_function_then_the_operator() {
    let body = [node("Neg", "x", "n"), referring(node("LeakyRelu", "n", "y"), "alpha", "slope")];
    let functions = [
        function("Bare", "x", "y", &body),
        function("Leaky", "x", "y", &body).field(11, float_attribute("slope", 3.0)),
        function("Outer", "x", "y", &[referring(call("Leaky", "x", "y"), "slope", "passed")]),
    ];
    let calls = [
        (call("Leaky", "x", "y").with_float("slope", 2.0), 2.0),
        (call("Leaky", "x", "y"), 3.0),
        (call("Bare", "x", "y"), 0.01),
        (call("Outer", "x", "y").with_float("passed", 5.0), 5.0),
        (call("Outer", "x", "y").with_float("slope", 5.0), 3.0),
    ];
    for (call, slope) in calls {
        let expected = [0.0, -1.0, -2.0, -3.0].map(|x| x * slope);
        check_outputs(with(&functions, &[call], "y"), &[("y", expected)]);
    }
}

#[test]
fn overloads_are_told_apart() {
    let functions = [
        function("F", "x", "y", &[node("Neg", "x", "y")]),
        function("F", "x", "y", &[call("F", "x", "n"), node("Add", "n n", "y")]).field(13, "2"),
    ];
    let nodes = [call("F", "x", "a"), call("F", "x", "b").field(8, "2")];
    let expected = [("a", [0.0, -1.0, -2.0, -3.0]), ("b", [0.0, -2.0, -4.0, -6.0])];
    check_outputs(with(&functions, &nodes, "a b"), &expected);
    let other = [call("F", "x", "y").field(8, "3")];
    check_refused(with(&functions, &other, "y"), Unsupported, &["local.F"]);
}

#[test]
fn a_function_has_its_own_opset() {
    let softmax = function("Soft", "x", "y", &[node("Softmax", "x", "y")]);
    let nodes = [call("Soft", "x", "old"), node("Softmax", "x", "new")];
    let over = |row: usize| {
        let total: f32 = (0..row).map(|at| (at as f32).exp()).sum();
        [0, 1, 2, 3].map(|at| ((at % row) as f32).exp() / total)
    };
    let session = with(&[at_opset(softmax.clone(), 11)], &nodes, "old new");
    check_outputs(session, &[("old", over(4)), ("new", over(2))]);
    check_refused(with(&[at_opset(softmax, 999)], &nodes, "old"), Unsupported, &["opset 999"]);
}

#[test]
fn inputs_and_outputs_may_be_left_out_or_passed_through() {
    let body = [node("Clip", "x low high", "y"), node("Mystery", "x", "odd")];
    let functions = [function("Limit", "x low high", "odd y x y", &body)];
    let two = node("Constant", "", "two").with_tensor("value", floats("", &[], &[2.0]));
    let nodes = [two, call("Limit", "x - two", "- a b c"), call("Limit", "x two", "- d")];
    let below = [0.0, 1.0, 2.0, 2.0];
    let same = [0.0, 1.0, 2.0, 3.0];
    let expected = [("a", below), ("b", same), ("c", below), ("d", [2.0, 2.0, 2.0, 3.0])];
    check_outputs(with(&functions, &nodes, "a b c d"), &expected);
}

#[test]
fn branches_and_loops_in_a_function_keep_their_scopes() {
    // The loop's state hides the input `x`, and the graph that is passed in sees the caller's `x`.
    let ports = [input("i", INT64, ""), input("on", BOOL, ""), input("x", FLOAT, "2")];
    let trip = graph(&ports, &[], &[call("Double", "x", "next")], "on next");
    let three = crate::writer::integers("", &[3]);
    let looping = [
        node("Constant", "", "trips").with_tensor("value", three),
        node("Loop", "trips - x", "y").with_graph("body", trip),
    ];
    let choice = node("If", "c", "y").with_graph("then_branch", graph(&[], &[], &looping, "y"));
    let functions = [
        function("Double", "x", "y", &[node("Add", "x x", "y")]),
        function("Choose", "c x", "y", &[referring(choice, "else_branch", "otherwise")]),
    ];
    let otherwise = graph(&[], &[], &[call("Double", "x", "z")], "z");
    let nodes =
        [node("Neg", "x", "n"), call("Choose", "c n", "y").with_graph("otherwise", otherwise)];
    let main = graph(&[input("x", FLOAT, "2"), input("c", BOOL, "")], &[], &nodes, "y");
    let session = load(model_of(13, main).fields(25, functions).0).unwrap();
    for (condition, expected) in [(true, -8.0), (false, 2.0)] {
        let outputs = session.run([("x", counting(&[2])), ("c", Tensor::scalar(condition))]);
        check(&outputs.unwrap()["y"], &[2], &[0.0, expected]);
    }
}

#[test]
fn a_fault_in_a_function_names_the_call() {
    let one = |node| [function("F", "x", "y", &[node])];
    let nodes = [call("F", "x", "y").named("outer")];
    let unknown = one(node("Mystery", "x", "y").named("inner"));
    check_refused(with(&unknown, &nodes, "y"), Unsupported, &["Mystery (node `outer/inner`)"]);
    // A function sees nothing of its caller but its inputs.
    let peeking = [function("F", "a", "y", &[node("Neg", "x", "y")])];
    check_refused(with(&peeking, &nodes, "y"), Invalid, &["`outer/y`", "nothing defines `x"]);

    let negate = one(node("Neg", "x", "y"));
    check_refused(with(&negate, &[call("F", "x x", "y")], "y"), Invalid, &["2 inputs"]);
    check_refused(with(&negate, &[call("F", "x", "y z")], "y"), Invalid, &["2 outputs"]);
    check_refused(with(&[negate.clone(), negate].concat(), &nodes, "y"), Invalid, &["twice"]);
    let stray = [referring(node("Elu", "x", "y"), "alpha", "slope")];
    check_refused(with(&[], &stray, "y"), Invalid, &["outside any function"]);
}

#[test]
fn recursion_is_refused() {
    let functions = [
        function("F", "x", "y", &[call("G", "x", "y")]),
        function("G", "x", "y", &[call("F", "x", "y")]),
    ];
    check_refused(with(&functions, &[call("F", "x", "y")], "y"), Invalid, &["`F` calls itself"]);
}

/// Functions from `F0` to `F{depth}`, each with the body that `body` makes from the name of the next.
fn chain(depth: usize, body: impl Fn(&str) -> Vec<Message>) -> Vec<Message> {
    let link = |at| function(&format!("F{at}"), "x", "y", &body(&format!("F{}", at + 1)));
    let last = function(&format!("F{depth}"), "x", "y", &[node("Neg", "x", "y")]);
    (0..depth).map(link).chain([last]).collect()
}

#[test]
fn calls_nest_only_so_deep() {
    let deep = |depth| {
        with(&chain(depth, |next| vec![call(next, "x", "y")]), &[call("F0", "x", "y")], "y")
    };
    check_outputs(deep(63), &[("y", [0.0, -1.0, -2.0, -3.0])]);
    for depth in [64, 20_000] {
        check_refused(deep(depth), Unsupported, &["limit of 64 functions"]);
    }
    let branching = chain(40, |next| {
        let branch = graph(&[], &[], &[call(next, "x", "z")], "z");
        vec![node("If", "x", "y").with_graph("then_branch", branch)]
    });
    check_refused(with(&branching, &[call("F0", "x", "y")], "y"), Unsupported, &["limit of 32"]);
}

#[test]
fn a_small_file_cannot_expand_without_end() {
    let twice = |next: &str| vec![call(next, "x", "a"), call(next, "a", "y")];
    let start = [call("F0", "x", "y")];
    check_refused(with(&chain(60, twice), &start, "y"), Unsupported, &["1000000 nodes"]);

    // Few nodes, but each with a copy of a large constant.
    let mut heavy = chain(10, twice);
    let large = floats("", &[1 << 18], &vec![0.0; 1 << 18]);
    heavy[10] = function("F10", "x", "y", &[node("Constant", "", "y").with_tensor("value", large)]);
    check_refused(with(&heavy, &start, "y"), Unsupported, &["expanding", "limit"]);
}
