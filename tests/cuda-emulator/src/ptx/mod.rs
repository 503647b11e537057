//! Compiles PTX to a compact form, and runs it a warp at a time.
//!
//! Every operand is a register of 32 lanes of 64 bits. Immediates, addresses of variables and special
//! registers are registers too, filled before a block starts. A narrower value sits in the low bits,
//! and whatever reads it ignores the rest.

mod access;
mod async_copy;
mod body;
mod byte_matrix;
mod convert;
mod count;
mod decode;
mod dependency;
mod float;
mod integer;
mod lanes;
mod lex;
mod matrix;
mod narrow;
mod parse;
mod run;
mod shared;
mod target;
mod types;
mod warp;

use std::ops::Range;
use std::sync::Arc;

pub use dependency::{Actors, Signals};
pub use parse::parse;
pub use run::Launch;

use async_copy::AsyncCopy;
use lanes::{Compute, Register};
use matrix::Matrix;
use types::Type;

/// Generic addresses of shared and local memory. No allocation lies here.
const SHARED_WINDOW: u64 = 1 << 56;
const LOCAL_WINDOW: u64 = SHARED_WINDOW + (1 << 32);

#[derive(Debug)]
pub enum Error {
    /// The real driver would refuse it too.
    Invalid(String),
    /// It may be sound, but is not emulated.
    Unsupported(String),
}

type Result<T> = std::result::Result<T, Error>;

pub struct Module {
    pub version: (u32, u32),
    /// Ten times the major number plus the minor.
    pub target: u32,
    /// The initial contents of each global and constant variable.
    pub variables: Vec<Vec<u8>>,
    pub kernels: Vec<Kernel>,
}

#[derive(Default)]
pub struct Kernel {
    pub name: Arc<str>,
    /// Where each parameter lies in the block of arguments.
    pub parameters: Vec<Range<usize>>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub shared_bytes: u32,
    pub local_bytes: u32,
    /// The bytes in the narrowest access that may be to shared memory, or in a word if that is less.
    shared_grain: usize,
    dynamic_shared_alignment: u32,
    registers: usize,
    presets: Vec<(Register, Preset)>,
    code: Vec<Instruction>,
}

/// A value that a register holds from the start.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Preset {
    Constant(u64),
    Variable(usize),
    DynamicShared,
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
}

struct Instruction {
    /// A predicate, and the value for which a lane takes part.
    guard: Option<(Register, bool)>,
    operation: Operation,
    line: u32,
}

enum Operation {
    Compute(Compute),
    Memory(Transfer),
    AsyncCopy(AsyncCopy),
    Matrix(Matrix),
    Branch(usize),
    /// Waits for the lanes in `members`.
    Collective {
        members: Register,
        what: Collective,
    },
    Barrier(Option<Tally>),
    /// `griddepcontrol.wait`
    AwaitPrerequisites,
    /// `griddepcontrol.launch_dependents`
    LaunchDependents,
    Exit,
    Trap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Parameter,
}

/// A load, a store or an atomic update.
struct Transfer {
    space: Space,
    base: Register,
    offset: u64,
    element: Type,
    /// One register for each element of a vector. For an update, the one that takes the old value.
    values: Vec<Register>,
    direction: Direction,
    /// Whether it is `ld.global.nc`.
    non_coherent: bool,
}

enum Direction {
    Load,
    Store,
    /// Computes the new value from the old one and two operands.
    Update([Register; 2], Box<dyn Fn([u64; 3]) -> u64 + Send + Sync>),
}

enum Collective {
    Synchronize,
    Shuffle { mode: Shuffle, to: Register, in_range: Register, operands: [Register; 3] },
    Vote(Tally),
}

#[derive(Clone, Copy)]
enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

/// Combines a predicate across threads.
struct Tally {
    to: Register,
    predicate: Register,
    how: Poll,
}

#[derive(Clone, Copy)]
enum Poll {
    All,
    Any,
    Ballot,
    Count,
}
