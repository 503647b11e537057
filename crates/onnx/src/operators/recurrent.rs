//! RNN, GRU and LSTM.
//!
//! One product projects the inputs of all steps, so a step is left with the product of its state.
//! The two directions share a loop: inside it, everything is `[directions, batch, units]`.

use streamloom_graph::{Builder, DType, Dim, Scalar, Value};

use super::compose::{counting, part, reversed, sizes_of};
use super::loops::{TimeStep, recurrence};
use super::math::{exp_m1, sigmoid, softplus};
use super::scaled::{self, Scaled, fitted_to_bytes};
use super::table::{Table, operator};
use crate::node::Node;
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("GRU", |n| {
        let resets_last = n.attributes.flag("linear_before_reset", false)?;
        recurrent(n, Cell::Gru { resets_last }, Weights::Floats, &["Sigmoid", "Tanh"])
    })
    .since(7),
    operator("LSTM", |n| lstm(n, Weights::Floats)).since(7),
    operator("RNN", |n| recurrent(n, Cell::Plain, Weights::Floats, &["Tanh"])).since(7),
];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    /// Whether the reset gate applies after the product of the state, and not before it.
    Gru {
        resets_last: bool,
    },
    /// Whether the forget gate is 1 less the input gate.
    Lstm {
        coupled: bool,
    },
}

/// How inputs 1 and 2 are given.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weights {
    /// As `[directions, gates * units, depth]`.
    Floats,
    /// As 8-bit integers of `[directions, depth, gates * units]`, whose scales and zero points are inputs
    /// 8 to 11. What they multiply is quantised too: the input as a whole, and the state at each step.
    Quantized,
}

type Function = for<'s> fn(Scalar<'s>, f64, f64) -> Scalar<'s>;

/// Each has its name, the defaults of whichever of alpha and beta it takes, and its formula.
const FUNCTIONS: &[(&str, &[f64], Function)] = &[
    ("Affine", &[1.0, 0.0], |x, alpha, beta| x * alpha + beta),
    ("Elu", &[1.0], |x, alpha, _| x.less(0).select(exp_m1(x) * alpha, x)),
    ("HardSigmoid", &[0.2, 0.5], |x, alpha, beta| (x * alpha + beta).min(1).max(0)),
    ("LeakyRelu", &[0.01], |x, alpha, _| x.less(0).select(x * alpha, x)),
    ("Relu", &[], |x, _, _| x.max(0)),
    ("ScaledTanh", &[1.0, 1.0], |x, alpha, beta| (x * beta).tanh() * alpha),
    ("Sigmoid", &[], |x, _, _| sigmoid(x)),
    ("Softplus", &[], |x, _, _| softplus(x)),
    ("Softsign", &[], |x, _, _| x / (x.abs() + 1.0)),
    ("Tanh", &[], |x, _, _| x.tanh()),
    ("ThresholdedRelu", &[1.0], |x, alpha, _| x.greater(alpha).select(x, 0)),
];

/// A position in [`FUNCTIONS`], with its alpha and beta.
#[derive(Clone, Copy, PartialEq)]
struct Activation(usize, [f64; 2]);

impl Activation {
    /// The first `count` that the attributes name.
    fn list(n: &mut Node, defaults: &[&str], count: usize) -> Result<Vec<Self>> {
        let usual = || defaults.iter().cycle().take(count).map(ToString::to_string).collect();
        let names: Vec<String> = n.attributes.strings("activations")?.unwrap_or_else(usual);
        if names.len() < count {
            invalid!("it must have {count} activations, not {}", names.len());
        }
        let [alphas, betas] =
            ["activation_alpha", "activation_beta"].map(|it| n.attributes.floats(it));
        let mut given = [alphas?, betas?].map(|list| list.unwrap_or_default().into_iter());
        let activation = |name: &String| {
            let Some(at) = FUNCTIONS.iter().position(|it| it.0.eq_ignore_ascii_case(name)) else {
                unsupported!("the activation `{name}` is not supported")
            };
            let mut parameters = [0.0; 2];
            for ((it, default), given) in parameters.iter_mut().zip(FUNCTIONS[at].1).zip(&mut given)
            {
                *it = given.next().map_or(*default, f64::from);
            }
            Ok(Self(at, parameters))
        };
        names[..count].iter().map(activation).collect()
    }

    fn of(self, x: Scalar<'_>) -> Scalar<'_> {
        let Self(at, [alpha, beta]) = self;
        FUNCTIONS[at].2(x, alpha, beta)
    }
}

/// What a step needs to know besides its values.
struct Layer {
    cell: Cell,
    form: Weights,
    units: Dim,
    /// Those of the first direction and of the last.
    activations: [Vec<Activation>; 2],
    clip: Option<f64>,
}

pub(super) fn lstm(n: &mut Node, form: Weights) -> Result<Vec<Value>> {
    let coupled = n.attributes.flag("input_forget", false)?;
    recurrent(n, Cell::Lstm { coupled }, form, &["Sigmoid", "Tanh", "Tanh"])
}

fn recurrent(n: &mut Node, cell: Cell, form: Weights, defaults: &[&str]) -> Result<Vec<Value>> {
    let choices: [(&str, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let backwards = n.one_of("direction", &choices)?;
    let batch_first = n.attributes.flag("layout", false)?;
    let swapped = |g: &mut Builder, x| if batch_first { g.transpose(x, &[1, 0, 2]) } else { Ok(x) };
    let x = swapped(n.g, n.input(0)?)?;
    let [len, batch, _] = sizes_of(n.g, x, "input")?;
    let [_, rows, columns] = sizes_of(n.g, n.input(2)?, "recurrent weights")?;
    let mut units = if form == Weights::Floats { columns } else { rows };
    if let Some(declared) = n.attributes.int("hidden_size")? {
        units =
            n.g.require_equal(&units, &declared.into(), "`hidden_size` must suit the weights")?;
    }
    let (gates, states) = match cell {
        Cell::Plain => (1, 1),
        Cell::Gru { .. } => (3, 1),
        Cell::Lstm { .. } => (4, 2),
    };
    let directions = Dim::from(backwards.len());
    let width = &units * gates;
    let dtype = n.g.dtype(x);
    let all = Activation::list(n, defaults, backwards.len() * defaults.len())?;
    let activations =
        [0, all.len() - defaults.len()].map(|at| all[at..][..defaults.len()].to_vec());
    let layer =
        Layer { cell, form, units: units.clone(), activations, clip: n.attributes.float("clip")? };

    let mut projected = project(n, x, form, &directions, &width)?;
    let mut shared = match form {
        Weights::Floats => vec![n.g.reshape(n.input(2)?, [&directions, &width, &units])?],
        Weights::Quantized => {
            let Scaled { values, scale, zero } = quantized(n, [2, 10, 11], &directions, &width)?;
            vec![values, scale, zero]
        }
    };
    if let Some(biases) = n.optional(3) {
        let biases = n.g.reshape(biases, [&directions, &2.into(), &width])?;
        let mut bias = part(n.g, biases, 1, 0)?;
        let of_state = part(n.g, biases, 1, 1)?;
        match cell {
            // The reset gate scales the state's bias too, so that cannot be added beforehand.
            Cell::Gru { resets_last: true } => shared.push(of_state),
            _ => bias = n.g.map([bias, of_state], |[a, b]| a + b)?,
        }
        let bias = n.g.reshape(bias, [&directions * &width])?;
        projected = n.g.map([projected, bias], |[x, bias]| x + bias)?;
    }
    if let Some(peepholes) = n.optional(7).filter(|_| states == 2) {
        shared.push(n.g.reshape(peepholes, [&directions, &Dim::ONE, &(&units * 3)])?);
    }
    let projected = n.g.reshape(projected, [&len, &batch, &directions, &width])?;
    let mut items = vec![n.g.transpose(projected, &[0, 2, 1, 3])?];
    if let Some(lengths) = n.optional(4) {
        // A length may be that of the sequence, so the range is 1 greater. A negative one is put beyond it.
        let lengths = n.g.reshape(lengths, [&batch, &Dim::ONE])?;
        let lengths = n.g.map([lengths], |[it]| it.less(0).select(it - &len - 1, it))?;
        let lengths = n.g.checked_indices(lengths, &(&len + 1))?;
        let time = counting(n.g, &len, 3)?;
        let active =
            n.g.map([time, lengths], |[time, length]| time.less(length).cast(DType::I32))?;
        items.push(n.g.broadcast(active, &[&len, &directions, &batch, &Dim::ONE].map(Dim::clone))?);
    }
    for sequence in &mut items {
        *sequence = directed(n.g, *sequence, backwards)?;
    }
    let shape = [directions, batch, units];
    let mut state = Vec::new();
    for position in 5..5 + states {
        let first = match n.optional(position) {
            Some(given) => swapped(n.g, given)?,
            None => n.filled(0.0, dtype, &[])?,
        };
        state.push(n.g.broadcast(first, &shape)?);
    }

    let all = TimeStep { state: &state, items: &items, shared: &shared };
    let (last, y) = recurrence(n, all, &shape, &|g, step| layer.step(g, &step))?;
    let y = directed(n.g, y, backwards)?;
    let y = if batch_first { n.g.transpose(y, &[2, 0, 1, 3])? } else { y };
    let last = last.into_iter().map(|it| Ok(swapped(n.g, it)?));
    [Ok(y)].into_iter().chain(last).collect()
}

/// `x` times the weights of all directions, which gives `[time, batch, directions * width]`.
fn project(n: &mut Node, x: Value, form: Weights, directions: &Dim, width: &Dim) -> Result<Value> {
    let columns = directions * width;
    if form == Weights::Floats {
        let [_, _, depth] = sizes_of(n.g, n.input(1)?, "weights")?;
        let weights = n.g.reshape(n.input(1)?, [columns, depth])?;
        let weights = n.g.transpose(weights, &[1, 0])?;
        return Ok(n.g.matmul(x, weights)?);
    }
    let Scaled { values, scale, zero } = quantized(n, [1, 8, 9], directions, width)?;
    let [values, scale, zero] = [values, scale, zero].map(|part| {
        let part = n.g.transpose(part, &[1, 0, 2])?;
        let rows = n.g.shape(part)[0].clone();
        n.g.reshape(part, [&rows, &columns])
    });
    let x = fitted_to_bytes(n.g, x, 0)?;
    scaled::product(n.g, x, Scaled { values: values?, scale: scale?, zero: zero? })
}

/// The weights at these positions, with a scale and a zero point of `[directions, 1, width]`.
fn quantized(n: &mut Node, positions: [usize; 3], directions: &Dim, width: &Dim) -> Result<Scaled> {
    let Scaled { values, scale, zero } = n.scaled(positions)?;
    let [_, depth, _] = sizes_of(n.g, values, "weights")?;
    let values = n.g.broadcast(values, &[directions.clone(), depth, width.clone()])?;
    let [scale, zero] = [scale, zero].map(|parameter| {
        // There is one for each direction, or for each of its columns.
        let mut shape = n.g.shape(parameter).to_vec();
        shape.resize(2, Dim::ONE);
        shape.insert(1, Dim::ONE);
        let parameter = n.g.reshape(parameter, shape)?;
        n.g.broadcast(parameter, &[directions.clone(), Dim::ONE, width.clone()])
    });
    Ok(Scaled { values, scale: scale?, zero: zero? })
}

/// Reverses time for the directions that go backwards, in a tensor of `[time, directions, ..]`.
fn directed(g: &mut Builder, x: Value, backwards: &[bool]) -> Result<Value> {
    let mut parts = Vec::new();
    for (direction, backwards) in backwards.iter().enumerate() {
        let own = part(g, x, 1, direction)?;
        parts.push(if *backwards { reversed(g, own, 0)? } else { own });
    }
    Ok(g.concat(&parts, 1)?)
}

fn times_transposed(g: &mut Builder, x: Value, weights: Value) -> Result<Value> {
    let weights = g.transpose(weights, &[0, 2, 1])?;
    Ok(g.matmul(x, weights)?)
}

fn add(g: &mut Builder, a: Value, b: Value) -> Result<Value> {
    Ok(g.map([a, b], |[a, b]| a + b)?)
}

impl Layer {
    fn step(&self, g: &mut Builder, step: &TimeStep) -> Result<(Vec<Value>, Value)> {
        let x = step.items[0];
        let state = step.state;
        let weights = step.shared[0];
        let extra = step.shared.get(if self.form == Weights::Floats { 1 } else { 3 }).copied();
        let mut next = match self.cell {
            Cell::Plain => {
                let product = self.of_state(g, step)?;
                vec![self.gate(g, 0, x, product)?]
            }
            Cell::Gru { resets_last } => {
                vec![self.gru(g, [x, state[0], weights], extra, resets_last)?]
            }
            Cell::Lstm { coupled } => {
                let product = self.of_state(g, step)?;
                self.lstm(g, [x, product, state[1]], extra, coupled)?
            }
        };
        let mut output = next[0];
        // Past the end of a sequence, its state stands still and its output is zero.
        if let Some(&active) = step.items.get(1) {
            output = g.map([active, output], |[active, y]| active.equal(1).select(y, 0))?;
            for (new, old) in next.iter_mut().zip(state) {
                *new = g.map([active, *new, *old], |[active, new, old]| {
                    active.equal(1).select(new, old)
                })?;
            }
        }
        Ok((next, output))
    }

    /// The state times the recurrent weights.
    fn of_state(&self, g: &mut Builder, step: &TimeStep) -> Result<Value> {
        let shared = step.shared;
        if self.form == Weights::Floats {
            return times_transposed(g, step.state[0], shared[0]);
        }
        let state = fitted_to_bytes(g, step.state[0], 1)?;
        scaled::product(g, state, Scaled { values: shared[0], scale: shared[1], zero: shared[2] })
    }

    fn split<const N: usize>(&self, g: &mut Builder, x: Value) -> Result<[Value; N]> {
        let parts = g.split(x, 2, &vec![self.units.clone(); N])?;
        Ok(std::array::from_fn(|at| parts[at]))
    }

    /// Applies the activation of this position in each direction's list.
    fn activate(&self, g: &mut Builder, position: usize, x: Value) -> Result<Value> {
        let [first, last] = self.activations.each_ref().map(|list| list[position]);
        if first == last {
            return Ok(g.map([x], |[x]| first.of(x))?);
        }
        let direction = counting(g, 2, 2)?;
        Ok(g.map([x, direction], |[x, direction]| {
            direction.equal(0).select(first.of(x), last.of(x))
        })?)
    }

    /// Adds, clips and activates.
    fn gate(&self, g: &mut Builder, position: usize, a: Value, b: Value) -> Result<Value> {
        let sum = g.map([a, b], |[a, b]| self.clip.map_or(a + b, |it| (a + b).min(it).max(-it)))?;
        self.activate(g, position, sum)
    }

    /// `bias` is that of the state's product, if it has not been added to `x`.
    fn gru(
        &self,
        g: &mut Builder,
        [x, state, weights]: [Value; 3],
        bias: Option<Value>,
        resets_last: bool,
    ) -> Result<Value> {
        let [x_update, x_reset, x_new] = self.split(g, x)?;
        let (update, reset, of_state);
        if resets_last {
            let product = times_transposed(g, state, weights)?;
            let product = bias.map_or(Ok(product), |bias| add(g, product, bias))?;
            let [h_update, h_reset, h_new] = self.split(g, product)?;
            update = self.gate(g, 0, x_update, h_update)?;
            reset = self.gate(g, 0, x_reset, h_reset)?;
            of_state = g.map([reset, h_new], |[reset, h]| reset * h)?;
        } else {
            let weights = g.split(weights, 1, &[&self.units * 2, self.units.clone()])?;
            let product = times_transposed(g, state, weights[0])?;
            let [h_update, h_reset] = self.split(g, product)?;
            update = self.gate(g, 0, x_update, h_update)?;
            reset = self.gate(g, 0, x_reset, h_reset)?;
            let kept = g.map([reset, state], |[reset, h]| reset * h)?;
            of_state = times_transposed(g, kept, weights[1])?;
        }
        let new = self.gate(g, 1, x_new, of_state)?;
        Ok(g.map([update, new, state], |[update, new, old]| (1.0 - update) * new + update * old)?)
    }

    fn lstm(
        &self,
        g: &mut Builder,
        [x, product, cell]: [Value; 3],
        peepholes: Option<Value>,
        coupled: bool,
    ) -> Result<Vec<Value>> {
        let x: [Value; 4] = self.split(g, x)?;
        let h: [Value; 4] = self.split(g, product)?;
        let peepholes: Option<[Value; 3]> = peepholes.map(|it| self.split(g, it)).transpose()?;
        // The gates come in the order input, output, forget.
        let gate = |g: &mut Builder, at: usize, cell: Value| {
            let h = match peepholes {
                Some(it) => g.map([h[at], it[at], cell], |[h, weight, cell]| h + weight * cell)?,
                None => h[at],
            };
            self.gate(g, 0, x[at], h)
        };
        let input = gate(g, 0, cell)?;
        let new = self.gate(g, 1, x[3], h[3])?;
        let forget =
            if coupled { g.map([input], |[input]| 1.0 - input)? } else { gate(g, 2, cell)? };
        let cell = g.map([forget, cell, input, new], |[forget, old, input, new]| {
            forget * old + input * new
        })?;
        let output = gate(g, 1, cell)?;
        let squashed = self.activate(g, 2, cell)?;
        Ok(vec![g.map([output, squashed], |[output, cell]| output * cell)?, cell])
    }
}
