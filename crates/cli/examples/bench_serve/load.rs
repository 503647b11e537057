//! Many clients of a text model, some of whose requests are bad or abandoned. Every answer is checked.

use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use streamloom::queue::{self, Queue, Request};
use streamloom::{DType, ErrorKind, Session, Tensor};

use super::client::{Connection, Reply, Server, post_binary};

const CLIENTS: u64 = 32;
const LENGTHS: usize = 16;
/// One request in this many is bad, and another is abandoned.
const ODDS: usize = 20;

/// The name under which the model must be served.
pub const NAME: &str = "model";

type Named = Vec<(String, Tensor)>;

struct Case {
    inputs: Named,
    /// As HTTP, with JSON tensors and with binary ones.
    requests: [Vec<u8>; 2],
    /// Nothing, if it must be refused.
    expected: Option<Named>,
}

pub struct Load {
    good: Vec<Case>,
    bad: Vec<Case>,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Server(&'a Server),
    Queue(&'a Queue),
}

/// What became of the requests.
#[derive(Debug, Default)]
pub struct Tally {
    pub right: u64,
    pub refused: u64,
    pub abandoned: u64,
    pub seconds: f64,
}

impl Load {
    /// Cuts `longest`, which are int64 rows with the token ids first, to many lengths. The right answers
    /// are those of plain runs.
    pub fn new(session: &Session, longest: &Named) -> Result<Self> {
        let cut = |parts: usize| -> Result<Named> {
            let cut = |(name, row): &(String, Tensor)| {
                let row = row.as_slice::<i64>()?;
                let length = (row.len() * parts).div_ceil(LENGTHS);
                Ok((name.clone(), Tensor::new([1, length], row[..length].to_vec())?))
            };
            longest.iter().map(cut).collect()
        };
        let good = |parts| {
            let outputs = session.run(cut(parts)?)?;
            Case::new(cut(parts)?, Some(outputs.into_iter().collect()))
        };
        let mut unknown_token = cut(1)?;
        let mut incomplete = cut(1)?;
        let ids = &mut unknown_token[0].1;
        *ids = Tensor::new(ids.shape(), vec![1i64 << 30; ids.shape()[1]])?;
        incomplete.pop();
        Ok(Self {
            good: (1..=LENGTHS).map(good).collect::<Result<_>>()?,
            bad: vec![Case::new(unknown_token, None)?, Case::new(incomplete, None)?],
        })
    }

    /// Each client sends requests for as long as `goes_on` says so, given how many it has sent.
    pub fn run(&self, target: Target, goes_on: impl Fn(u64) -> bool + Sync) -> Result<Tally> {
        let started = Instant::now();
        let goes_on = &goes_on;
        let mut total = Tally::default();
        std::thread::scope(|scope| {
            let start = |seed| scope.spawn(move || self.client(target, seed, goes_on));
            for client in Vec::from_iter((0..CLIENTS).map(start)) {
                let tally = client.join().map_err(|_| anyhow!("a client panicked"))??;
                total.right += tally.right;
                total.refused += tally.refused;
                total.abandoned += tally.abandoned;
            }
            Ok(Tally { seconds: started.elapsed().as_secs_f64(), ..total })
        })
    }

    fn client(&self, target: Target, seed: u64, goes_on: impl Fn(u64) -> bool) -> Result<Tally> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut tally = Tally::default();
        let mut open: Option<Connection> = None;
        for _ in (0..).take_while(|sent| goes_on(*sent)) {
            let fate = rng.usize(..ODDS);
            let form = rng.usize(..2);
            let sends_all = rng.bool();
            let cases = if fate == 0 { &self.bad } else { &self.good };
            let abandons = fate == 1;
            let case = &cases[rng.usize(..cases.len())];
            tally.abandoned += u64::from(abandons);
            let answer = match target {
                Target::Server(server) => {
                    let mut connection = open.take().map_or_else(|| server.connect(), Ok)?;
                    let request = &case.requests[form];
                    if abandons {
                        connection.send(&request[..request.len() - usize::from(!sends_all)])?;
                        continue;
                    }
                    outputs(&open.insert(connection).exchange(request)?)?
                }
                Target::Queue(queue) => {
                    let ticket = queue.try_enqueue(Request::new(case.inputs.clone()))?;
                    if abandons {
                        ticket.cancel();
                        continue;
                    }
                    match ticket.wait() {
                        Err(queue::Error::Failed(it)) if it.kind() == ErrorKind::Invalid => None,
                        answer => Some(answer?.into_iter().collect()),
                    }
                }
            };
            ensure!(answer == case.expected, "a wrong answer to {:?}: {answer:?}", case.inputs);
            *(if answer.is_some() { &mut tally.right } else { &mut tally.refused }) += 1;
        }
        Ok(tally)
    }
}

impl Case {
    fn new(inputs: Named, expected: Option<Named>) -> Result<Self> {
        let encode = |is_binary: bool| -> Result<Vec<u8>> {
            let mut described = Vec::new();
            let mut binary = Vec::new();
            for (name, tensor) in &inputs {
                let mut input = json!({"name": name, "datatype": "INT64", "shape": tensor.shape()});
                if is_binary {
                    input["parameters"] = json!({"binary_data_size": tensor.as_bytes().len()});
                    binary.extend(tensor.as_bytes());
                } else {
                    input["data"] = tensor.as_slice::<i64>()?.into();
                }
                described.push(input);
            }
            let json =
                json!({"inputs": described, "parameters": {"binary_data_output": is_binary}});
            Ok(post_binary(NAME, &json, &binary))
        };
        Ok(Self { requests: [encode(false)?, encode(true)?], inputs, expected })
    }
}

/// The float32 and int64 outputs in a reply, or nothing if the request was refused as bad.
fn outputs(reply: &Reply) -> Result<Option<Named>> {
    let json = reply.json()?;
    let mut binary = reply.binary();
    match reply.status {
        200 => {}
        400 => return Ok(None),
        status => bail!("the server answered {status}: {json}"),
    }
    let read = |output: &Value| {
        let shape: Vec<usize> = serde_json::from_value(output["shape"].clone()).ok()?;
        let dtype = if output["datatype"] == "FP32" { DType::F32 } else { DType::I64 };
        let tensor = match (output["data"].as_array().map(|it| it.iter()), dtype) {
            (Some(data), DType::F32) => {
                let floats = data.map(|it| Some(it.as_f64()? as f32));
                Tensor::new(shape, floats.collect::<Option<_>>()?)
            }
            (Some(data), _) => Tensor::new(shape, data.map(Value::as_i64).collect::<Option<_>>()?),
            (None, _) => {
                let size = output["parameters"]["binary_data_size"].as_u64()? as usize;
                Tensor::from_bytes(dtype, shape, binary.split_off(..size)?)
            }
        };
        Some((output["name"].as_str()?.to_owned(), tensor.ok()?))
    };
    let outputs = json["outputs"].as_array().and_then(|it| it.iter().map(read).collect());
    outputs.map(Some).context("the answer is malformed")
}
