//! Turns an opcode and its operands into an [`Operation`]. `None` means that it is not emulated.

use std::collections::{HashMap, HashSet};

use super::async_copy::AsyncCopy;
use super::byte_matrix::MultiplyBytes;
use super::float::Float;
use super::lanes::{Compute, Register, SINK, lanes, lanewise};
use super::matrix::{self, Matrix};
use super::types::{Opcode, Type};
use super::{
    Collective, Direction, LOCAL_WINDOW, Operation, Poll, SHARED_WINDOW, Shuffle, Space, Tally,
    Transfer, convert, float, integer, narrow,
};

pub enum Operand {
    Value(Register),
    /// `a|b`
    Pair(Register, Register),
    /// `{a, b}`
    Vector(Vec<Register>),
    /// `[a+8]`
    Address(Register, u64),
}

/// What declarations and literals say about registers.
#[derive(Default)]
pub struct Known {
    pub constants: HashMap<Register, u64>,
    pub predicates: HashSet<Register>,
}

impl Known {
    pub fn constant(&self, register: Register) -> Option<u64> {
        self.constants.get(&register).copied()
    }

    pub fn is_predicate(&self, register: Register) -> bool {
        self.predicates.contains(&register)
    }
}

/// Hints about caches and about order, which mean nothing when one warp runs at a time.
const HINTS: &[&str] = &[
    "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "weak", "relaxed", "acquire", "release",
    "acq_rel", "sc", "cta", "gl", "gpu", "sys",
];
const CACHE_HINTS: &[&str] = &[
    "L1::evict_normal",
    "L1::evict_unchanged",
    "L1::evict_first",
    "L1::evict_last",
    "L1::no_allocate",
    "L2::evict_normal",
    "L2::evict_last",
    "L2::64B",
    "L2::128B",
    "L2::256B",
];

pub fn take_hints(opcode: &mut Opcode) {
    while opcode.take_any(HINTS).or_else(|| opcode.take_any(CACHE_HINTS)).is_some() {}
}

fn no_effect() -> Operation {
    Operation::Compute(Box::new(|_, _| {}))
}

pub fn decode(text: &str, operands: &[Operand], known: &Known) -> Option<Operation> {
    let opcode = &mut Opcode::new(text);
    let operation = match opcode.name {
        "ld" | "ldu" | "st" | "atom" | "red" => Operation::Memory(transfer(opcode, operands)?),
        "shfl" => shuffle(opcode, operands)?,
        "vote" => vote(opcode, &values(operands)?)?,
        "bar" | "barrier" => barrier(opcode, &values(operands)?)?,
        "membar" | "fence" => {
            take_hints(opcode);
            no_effect()
        }
        // A prefetch never faults, wherever it points.
        "prefetch" => {
            opcode.take_any(&["global", "local"]);
            opcode.take_any(&["L1", "L2", "L2::evict_normal", "L2::evict_last"])?;
            no_effect()
        }
        "griddepcontrol" => match opcode.take_first()? {
            "wait" => Operation::AwaitPrerequisites,
            "launch_dependents" => Operation::LaunchDependents,
            _ => return None,
        },
        "cp" => Operation::AsyncCopy(AsyncCopy::decode(opcode, operands, known)?),
        "mma" if opcode.suffixes().contains(&"s32") => {
            Operation::Matrix(Matrix::MultiplyBytes(MultiplyBytes::decode(opcode, operands)?))
        }
        "mma" => Operation::Matrix(Matrix::Multiply(matrix::Multiply::decode(opcode, operands)?)),
        "ldmatrix" => Operation::Matrix(Matrix::Load(matrix::Load::decode(opcode, operands)?)),
        "ret" | "exit" => Operation::Exit,
        "trap" => Operation::Trap,
        _ => Operation::Compute(compute(opcode, operands)?),
    };
    opcode.is_spent().then_some(operation)
}

fn values(operands: &[Operand]) -> Option<Vec<Register>> {
    let value = |operand: &Operand| if let Operand::Value(r) = *operand { Some(r) } else { None };
    operands.iter().map(value).collect()
}

fn compute(opcode: &mut Opcode, operands: &[Operand]) -> Option<Compute> {
    if opcode.name == "cvt"
        && let Some(conversion) = narrow::decode(opcode, &values(operands)?)
    {
        return Some(conversion);
    }
    let ty = opcode.take_type()?;
    match (opcode.name, operands) {
        ("mov", [Operand::Value(whole), Operand::Vector(parts)]) => return pack(ty, *whole, parts),
        ("mov", [Operand::Vector(parts), Operand::Value(whole)]) => {
            let whole = *whole;
            let parts = parts.clone();
            let bits = ty.bits as usize / parts.len();
            return Some(Box::new(move |file, mask| {
                let whole = file[whole];
                for (index, &part) in parts.iter().enumerate() {
                    lanes(mask).for_each(|lane| file[part][lane] = whole[lane] >> (index * bits));
                }
            }));
        }
        _ => {}
    }
    let r = &values(operands)?;
    match opcode.name {
        "mov" => lanewise(r, |[a]| a),
        "selp" => lanewise(r, |[a, b, condition]| if condition & 1 == 1 { a } else { b }),
        "cvta" => {
            let from_generic = opcode.take("to");
            let window = match space(opcode) {
                Space::Global => 0,
                Space::Shared => SHARED_WINDOW,
                Space::Local => LOCAL_WINDOW,
                Space::Generic | Space::Parameter => return None,
            };
            lanewise(r, move |[a]| if from_generic { a.wrapping_sub(window) } else { a | window })
        }
        "activemask" => {
            let &[to] = &r[..] else { return None };
            Some(Box::new(move |file, mask| {
                lanes(mask).for_each(|lane| file[to][lane] = mask.into())
            }))
        }
        "cvt" => convert::decode(opcode, ty, r),
        _ if ty.is_float() => float::decode(opcode, ty, r),
        _ => integer::decode(opcode, ty, r),
    }
}

fn pack(ty: Type, whole: Register, parts: &[Register]) -> Option<Compute> {
    let bits = ty.bits / parts.len() as u32;
    let join =
        move |high: u64, low: u64| high.unbounded_shl(bits) | low & !u64::MAX.unbounded_shl(bits);
    match *parts {
        [a, b] => lanewise(&[whole, a, b], move |[a, b]| join(b, a)),
        [a, b, c, d] => {
            lanewise(&[whole, a, b, c, d], move |[a, b, c, d]| join(join(join(d, c), b), a))
        }
        _ => None,
    }
}

pub fn space(opcode: &mut Opcode) -> Space {
    match opcode.take_any(&["global", "const", "shared", "shared::cta", "local", "param"]) {
        Some("shared" | "shared::cta") => Space::Shared,
        Some("local") => Space::Local,
        Some("param") => Space::Parameter,
        Some(_) => Space::Global,
        None => Space::Generic,
    }
}

fn transfer(opcode: &mut Opcode, operands: &[Operand]) -> Option<Transfer> {
    let element = opcode.take_type()?;
    let space = space(opcode);
    let non_coherent = opcode.name == "ld" && space == Space::Global && opcode.take("nc");
    take_hints(opcode);
    let count = opcode.take_any(&["v2", "v4"]).map_or(1, |v| if v == "v2" { 2 } else { 4 });
    let sink = &Operand::Value(SINK);
    let (address, data, direction) = match (opcode.name, operands) {
        ("ld" | "ldu", [data, address]) => (address, data, Direction::Load),
        ("st", [address, data]) => (address, data, Direction::Store),
        _ if space == Space::Parameter => return None,
        ("atom", [old, address, rest @ ..]) => (address, old, update(opcode, element, rest)?),
        ("red", [address, rest @ ..]) => (address, sink, update(opcode, element, rest)?),
        _ => return None,
    };
    let &Operand::Address(base, offset) = address else { return None };
    let values = match data {
        Operand::Value(value) => vec![*value],
        Operand::Vector(values) if !matches!(direction, Direction::Update(..)) => values.clone(),
        _ => return None,
    };
    (values.len() == count).then_some(Transfer {
        space,
        base,
        offset,
        element,
        values,
        direction,
        non_coherent,
    })
}

fn update(opcode: &mut Opcode, ty: Type, operands: &[Operand]) -> Option<Direction> {
    let name = opcode.take_first()?;
    let operands = match (name, &values(operands)?[..]) {
        ("cas", &[expected, new]) => [expected, new],
        (_, &[operand]) if name != "cas" => [operand; 2],
        _ => return None,
    };
    let w = ty.width();
    let f: Box<dyn Fn([u64; 3]) -> u64 + Send + Sync> = match (name, ty.is_float(), ty.bits) {
        ("add", true, 32) => Box::new(|[old, a, _]| (f32::get(old) + f32::get(a)).put()),
        ("add", true, 64) => Box::new(|[old, a, _]| (f64::get(old) + f64::get(a)).put()),
        (_, true, _) => return None,
        ("add", ..) => Box::new(|[old, a, _]| old.wrapping_add(a)),
        ("and", ..) => Box::new(|[old, a, _]| old & a),
        ("or", ..) => Box::new(|[old, a, _]| old | a),
        ("xor", ..) => Box::new(|[old, a, _]| old ^ a),
        ("exch", ..) => Box::new(|[_, a, _]| a),
        ("min", ..) => Box::new(move |[old, a, _]| if w.rank(a) < w.rank(old) { a } else { old }),
        ("max", ..) => Box::new(move |[old, a, _]| if w.rank(a) > w.rank(old) { a } else { old }),
        ("inc", ..) => Box::new(move |[old, a, _]| if old >= a & w.mask { 0 } else { old + 1 }),
        ("cas", ..) => {
            Box::new(move |[old, a, new]| if w.rank(a) == w.rank(old) { new } else { old })
        }
        _ => return None,
    };
    Some(Direction::Update(operands, f))
}

fn shuffle(opcode: &mut Opcode, operands: &[Operand]) -> Option<Operation> {
    (opcode.take("sync") && opcode.take("b32")).then_some(())?;
    let mode = match opcode.take_first()? {
        "up" => Shuffle::Up,
        "down" => Shuffle::Down,
        "bfly" => Shuffle::Butterfly,
        "idx" => Shuffle::Index,
        _ => return None,
    };
    let (to, in_range) = match *operands.first()? {
        Operand::Value(to) => (to, SINK),
        Operand::Pair(to, in_range) => (to, in_range),
        _ => return None,
    };
    let [a, b, c, members] = values(&operands[1..])?.try_into().ok()?;
    let what = Collective::Shuffle { mode, to, in_range, operands: [a, b, c] };
    Some(Operation::Collective { members, what })
}

fn vote(opcode: &mut Opcode, operands: &[Register]) -> Option<Operation> {
    opcode.take_type().filter(|_| opcode.take("sync"))?;
    let how = match opcode.take_first()? {
        "all" => Poll::All,
        "any" => Poll::Any,
        "ballot" => Poll::Ballot,
        _ => return None,
    };
    let &[to, predicate, members] = operands else { return None };
    Some(Operation::Collective { members, what: Collective::Vote(Tally { to, predicate, how }) })
}

/// Only barriers for a whole block or within a warp are emulated; one with a thread count is not.
fn barrier(opcode: &mut Opcode, operands: &[Register]) -> Option<Operation> {
    while opcode.take_any(&["cta", "aligned"]).is_some() {}
    match (opcode.take_first()?, operands) {
        ("warp", &[members]) if opcode.take("sync") => {
            Some(Operation::Collective { members, what: Collective::Synchronize })
        }
        ("sync", [_]) => Some(Operation::Barrier(None)),
        ("red", &[to, _, predicate]) => {
            opcode.take_type()?;
            let how = match opcode.take_first()? {
                "and" => Poll::All,
                "or" => Poll::Any,
                "popc" => Poll::Count,
                _ => return None,
            };
            Some(Operation::Barrier(Some(Tally { to, predicate, how })))
        }
        _ => None,
    }
}
