//! State that is carried from step to step.

use streamloom::graph::{Builder, Graph, Reduction, Value};
use streamloom::pipeline::Stages;
use streamloom::{Backend, DType, ErrorKind, Sequence, Session, SessionBuilder, Tensor};
use streamloom_runtime_tests::Outcome;

use crate::together;

const HEADS: usize = 2;
const WIDTH: usize = 8;
const WORDS: i32 = 10;

/// Each token appends an entry to a cache of `[batch, heads, time, width]`, which `finish` may then change.
/// The output `digest` weighs every entry by its time.
fn decoder(finish: impl FnOnce(&mut Builder, Value) -> Outcome<Value>) -> Outcome<Graph> {
    let mut g = Builder::new();
    let [batch, time, new] = ["batch", "time", "new"].map(|name| g.symbol(name));
    let past = g.input("past", DType::I32, [&batch, &HEADS.into(), &time, &WIDTH.into()])?;
    let tokens = g.input("tokens", DType::I32, [batch, new])?;
    let table = Tensor::new([WORDS as usize, HEADS, WIDTH], Vec::from_iter(0..WORDS * 16))?;
    let table = g.constant(table)?;
    let entries = g.gather(table, tokens, 0)?;
    let entries = g.transpose(entries, &[0, 2, 1, 3])?;
    let present = g.concat(&[past, entries], 2)?;
    let present = finish(&mut g, present)?;

    let len = g.shape(present)[2].clone();
    let times = g.iota(&len)?;
    let times = g.reshape(times, [len, 1.into()])?;
    let weighed = g.map([present, times], |[entry, time]| entry * (time + 1))?;
    let digest = g.reduce(weighed, Reduction::Sum, &[0, 1, 2, 3])?;
    g.output("present", present)?;
    g.output("digest", digest)?;
    Ok(g.finish())
}

fn builder(backend: Backend) -> SessionBuilder {
    Session::builder().backend(backend).carry_growing("present", "past", 2)
}

fn appending(builder: &SessionBuilder) -> Outcome<Session> {
    Ok(builder.build(decoder(|_, present| Ok(present))?)?)
}

fn row(tokens: &[i32]) -> Tensor {
    Tensor::new([1, tokens.len()], tokens.to_vec()).expect("a row")
}

/// A sequence, with the tokens that it should hold.
#[derive(Clone)]
struct Checked(Sequence, Vec<i32>);

impl Checked {
    fn new(session: &Session) -> Self {
        Self(session.sequence(), Vec::new())
    }

    fn step(&mut self, tokens: &[i32]) -> streamloom::Result<()> {
        let outputs = self.0.run([("tokens", row(tokens))])?;
        self.1.extend(tokens);
        let digest: i32 = (1..).zip(&self.1).map(|(time, token)| time * (256 * token + 120)).sum();
        assert_eq!(outputs["digest"].as_slice::<i32>()?, [digest], "after {:?}", self.1);
        assert_eq!((outputs.iter().len(), self.0.len()), (1, self.1.len()));
        Ok(())
    }

    fn truncate(&mut self, len: usize) -> streamloom::Result<()> {
        self.0.truncate(len).map(|()| self.1.truncate(len))
    }
}

pub fn state_is_appended_to_cut_back_cloned_and_reset(backend: Backend) -> Outcome {
    let session = appending(&builder(backend))?;
    assert_eq!(Vec::from_iter(session.inputs().iter().map(|it| &it.name)), ["tokens"]);
    let mut first = Checked::new(&session);
    first.step(&[3, 1, 4])?;
    (0..15).try_for_each(|token| first.step(&[token % WORDS]))?;
    let allocations = session.stats().allocations;
    (0..12).try_for_each(|token| first.step(&[token % WORDS]))?;
    assert_eq!(session.stats().allocations, allocations, "it grows where it lies");

    // The clone is cut back, and then writes where the other still has entries.
    let mut second = first.clone();
    second.truncate(2)?;
    second.step(&[9, 9])?;
    first.step(&[5])?;
    first.truncate(4)?;
    first.step(&[7])?;
    second.step(&[0])?;

    let state = second.0.state("past")?.ok_or("it has taken steps")?;
    assert_eq!(state.shape(), [1, HEADS, 5, WIDTH]);
    assert_eq!(state.as_slice::<i32>()?[(5 + 2) * WIDTH], 9 * 16 + WIDTH as i32);
    first.0.reset();
    assert_eq!((first.0.len(), first.0.state("past")?), (0, None));
    first.0.set_state("past", &state)?;
    first.1.clone_from(&second.1);
    // Past the room that a tensor starts with.
    (0..3).try_for_each(|_| first.step(&[2; 400]))?;
    Ok(second.step(&[1])?)
}

pub fn a_failed_step_leaves_the_state_as_it_was(backend: Backend) -> Outcome {
    let session = appending(&builder(backend))?;
    let mut sequence = Checked::new(&session);
    for token in 0..8 {
        let error = sequence.step(&[1, WORDS]).unwrap_err();
        assert!(error.to_string().contains("out of range"), "{error}");
        assert!(sequence.0.run([("words", row(&[1]))]).is_err());
        sequence.step(&[token])?;
    }
    Ok(())
}

/// State whose old entries change in each step, state of a fixed size, and state that passes through a branch.
pub fn state_of_any_form_is_carried(backend: Backend) -> Outcome {
    let counting = || decoder(|g, present| Ok(g.map([present], |[entry]| entry + 1)?));
    let branching = || {
        decoder(|g, present| {
            let total = g.reduce(present, Reduction::Max, &[0, 1, 2, 3])?;
            let is_large = g.map([total], |[total]| total.greater(100))?;
            let arm = |step: i64| -> Outcome<Graph> {
                let mut arm = Builder::new();
                let shape = ["a", "b", "c", "d"].map(|name| arm.symbol(name));
                let x = arm.input("x", DType::I32, shape)?;
                let y = arm.map([x], |[x]| x + step)?;
                arm.output("y", y)?;
                Ok(arm.finish())
            };
            Ok(g.if_else(is_large, arm(-1)?, arm(2)?, &[present])?[0])
        })
    };
    let forms: [&dyn Fn() -> Outcome<Graph>; 2] = [&counting, &branching];
    for graph in forms {
        let plain = Session::builder().backend(Backend::Cpu).build(graph()?)?;
        let whole = Session::builder().backend(backend).carry("present", "past");
        let mut past = Tensor::new([2, HEADS, 0, WIDTH], Vec::<i32>::new())?;
        let mut sequences =
            [builder(backend).build(graph()?)?, whole.build(graph()?)?].map(|it| it.sequence());
        sequences[1].set_state("past", &past)?;
        for token in 0..8 {
            let tokens = Tensor::new([2, 1], vec![token, 1])?;
            let expected = plain.run([("past", past), ("tokens", tokens.clone())])?;
            past = expected["present"].clone();
            for sequence in &mut sequences {
                assert!(sequence.run([("tokens", row(&[WORDS]))]).is_err());
                assert_eq!(
                    sequence.run([("tokens", tokens.clone())])?["digest"],
                    expected["digest"]
                );
                assert_eq!(sequence.state("past")?.as_ref(), Some(&past));
            }
        }
    }
    Ok(())
}

pub fn threads_have_their_own_state_within_a_budget(backend: Backend) -> Outcome {
    const BUDGET: u64 = 1 << 20;
    let session = appending(&builder(backend).memory_budget(BUDGET))?;
    together(8, |thread| {
        let mut rng = fastrand::Rng::with_seed(thread);
        let mut sequence = Checked::new(&session);
        Ok((0..20).try_for_each(|_| sequence.step(&[rng.i32(0..WORDS)]))?)
    })?;
    assert!(session.stats().peak_device_bytes <= BUDGET);
    Ok(())
}

pub fn room_to_grow_gives_way_to_the_budget(backend: Backend) -> Outcome {
    const BUDGET: u64 = 32 << 10;
    let session = appending(&builder(backend).memory_budget(BUDGET))?;
    let mut sequence = Checked::new(&session);
    (0..8).try_for_each(|token| sequence.step(&[token]))?;
    assert_eq!(sequence.step(&[1; 600]).unwrap_err().kind(), ErrorKind::OutOfMemory);
    sequence.step(&[2])?;
    assert!(session.stats().peak_device_bytes <= BUDGET);
    Ok(())
}

pub fn what_cannot_be_carried_is_refused(backend: Backend) -> Outcome {
    #[track_caller]
    fn check<T, E: std::fmt::Display>(result: Result<T, E>, expected: &str) {
        let message = result.err().expect(expected).to_string();
        assert!(message.contains(expected), "`{message}` lacks `{expected}`");
    }

    let graph = decoder(|_, present| Ok(present))?;
    let plain = || Session::builder().backend(backend);
    for (builder, expected) in [
        (plain().carry("future", "past"), "no output called `future`"),
        (plain().carry("present", "gone"), "no required input called `gone`"),
        (plain().carry("present", "tokens"), "cannot be carried to input `tokens"),
        (plain().carry_growing("present", "past", 1), "cannot grow along axis 1"),
        (plain().carry_growing("present", "past", 4), "cannot grow along axis 4"),
        (builder(backend).carry("present", "past"), "carried twice"),
    ] {
        check(builder.build(graph.clone()), expected);
    }
    check(builder(backend).pipeline(graph.clone(), &Stages::marked()), "a pipeline cannot carry");

    let session = builder(backend).build(graph.clone())?;
    check(session.run([("tokens", row(&[1]))]), "only in a `Sequence`");
    let mut sequence = session.sequence();
    check(sequence.truncate(1), "a sequence of 0 cannot be cut to 1");
    check(sequence.state("tokens"), "no input called `tokens` is carried");
    check(sequence.set_state("past", &row(&[1])), "the model takes [batch, 2, time, 8]");

    let mut whole = plain().carry("present", "past").build(graph)?.sequence();
    check(whole.run([("tokens", row(&[1]))]), "no input tells the size `time`");
    check(whole.truncate(0), "`past` does not grow");
    Ok(())
}

pub fn steps_follow_one_another_with_no_wait(backend: Backend) -> Outcome {
    let session = appending(&builder(backend))?;
    let mut checked = Checked::new(&session);
    checked.step(&[1, 2])?;
    let mut submit = |token: i32| checked.0.step().input("tokens", row(&[token])).submit();
    let steps = [submit(3)?, submit(4)?, submit(WORDS)?, submit(5)?];
    assert_eq!(checked.0.len(), 6);
    assert_eq!(steps.map(|step| step.wait().is_ok()), [true, true, false, false]);
    assert_eq!(checked.0.len(), 4);
    checked.1.extend([3, 4]);
    checked.step(&[6])?;

    // Steps that nobody waits for count too, and a clone takes its own way from them.
    for token in (0..40).map(|count| count % WORDS) {
        drop(checked.0.step().input("tokens", row(&[token])).submit()?);
        checked.1.push(token);
    }
    let mut other = checked.clone();
    drop(other.0.step().input("tokens", row(&[9])).submit()?);
    other.1.push(9);
    checked.truncate(3)?;
    checked.step(&[7])?;
    Ok(other.step(&[8])?)
}
