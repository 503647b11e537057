//! Gives each term of a formula its lanes and its routines, and decides how often those run.

use streamloom_graph::{BinaryOp, DType, Literal, Term, TermId};

use super::super::Shape;
use super::memory::{self, Gather, Place};
use super::routine::{Lane, Register, Routine};
use super::space::Space;
use super::steps::{Step, last_uses, needed};
use super::{Epilogue, arithmetic, totals};
use crate::fused::reductions;
use crate::problem::Problem;
use crate::{Leaf, Result};

const CACHE_LINE: usize = 64;

struct Compiled {
    register: Register,
    /// There are none if it only renames another term's lanes, or is a reduction.
    routines: Vec<Routine>,
    /// Whether it is the same for every line, and so is computed ahead of them.
    repeats: bool,
}

pub(super) fn compile(problem: &Problem, space: Space, shape: Shape) -> Result<Epilogue> {
    let formula = &problem.formula;
    let reductions = reductions(formula);
    let mut compiler = Compiler {
        space: &space,
        shape,
        // Each pass over a long row goes through all its columns again, and an empty row has none.
        hoists: reductions.is_empty() || space.has_whole_rows,
        terms: Vec::new(),
        walks: 0,
        rooms: Rooms::default(),
    };
    let steps = Step::all(formula);
    let last_uses = last_uses(&steps, problem.result);
    for (id, step) in steps.iter().enumerate() {
        compiler.add(*step, formula.dtype(TermId(id)))?;
        // A later pass may read any term again.
        if reductions.is_empty() {
            compiler.release(*step, |operand| last_uses[operand] == id);
        }
    }
    let Compiler { terms, mut rooms, .. } = compiler;
    // One more room than there are terms serves each reduction in turn.
    let offset = rooms.add(if space.abreast.is_some() { 8 * space.segment } else { 0 });
    let spare = Register { term: terms.len(), dtype: DType::F64, offset, is_uniform: false };

    let mut constant = Vec::new();
    let mut per_column = Vec::new();
    let mut is_kept = vec![false; terms.len()];
    let mut routines_for = |target: TermId| {
        let mut routines = Vec::new();
        for (id, is_needed) in needed(&steps, target).into_iter().enumerate() {
            let Compiled { register, routines: own, repeats } = &terms[id];
            if !is_needed || std::mem::replace(&mut is_kept[id], *repeats || space.has_whole_rows) {
                continue;
            }
            match (repeats, register.is_uniform) {
                (true, true) => constant.extend_from_slice(own),
                (true, false) => per_column.extend_from_slice(own),
                (false, _) => routines.extend_from_slice(own),
            }
        }
        routines
    };
    let mut passes = Vec::new();
    for (into, reduction, of) in reductions {
        let [reduced, out] = [of, into].map(|term| terms[term.0].register);
        let mut pass = match space.abreast {
            Some(_) => totals::abreast(reduction, reduced, out, spare),
            None => totals::along_a_row(reduction, reduced, out),
        };
        pass.each_segment.splice(..0, routines_for(of));
        passes.push(pass);
    }
    let mut last_pass = routines_for(problem.result);
    let target = Place { buffer: shape.buffer(problem.store.operand), walk: space.walk(0) };
    last_pass.push(memory::store(terms[problem.result.0].register, target));
    Ok(Epilogue {
        space,
        constant,
        per_column,
        passes,
        last_pass,
        terms: terms.len() + 1,
        storage: rooms.len,
    })
}

/// The storage. A room is used again once its term is done with, so that few are in the cache at once.
#[derive(Default)]
struct Rooms {
    len: usize,
    /// The offset and the size of each.
    free: Vec<[usize; 2]>,
}

impl Rooms {
    fn add(&mut self, size: usize) -> usize {
        self.len += size;
        self.len - size
    }

    fn reuse(&mut self, size: usize) -> usize {
        match self.free.iter().rposition(|room| room[1] == size) {
            Some(position) => self.free.remove(position)[0],
            None => self.add(size),
        }
    }
}

struct Compiler<'a> {
    space: &'a Space,
    shape: Shape<'a>,
    /// Whether terms that are the same for every line are computed ahead.
    hoists: bool,
    terms: Vec<Compiled>,
    /// The leaves so far that have a walk. The store's comes before theirs.
    walks: usize,
    rooms: Rooms,
}

impl Compiler<'_> {
    fn register(&self, id: TermId) -> Register {
        self.terms[id.0].register
    }

    fn room_size(&self, dtype: DType, is_uniform: bool) -> usize {
        let lanes = if is_uniform { 1 } else { self.space.segment };
        (lanes * Lane::of(dtype).size()).next_multiple_of(CACHE_LINE)
    }

    fn add(&mut self, step: Step, dtype: DType) -> Result<()> {
        if let Step::Renamed(a) = step {
            let register = Register { dtype, ..self.register(a) };
            let repeats = self.terms[a.0].repeats;
            self.terms.push(Compiled { register, routines: Vec::new(), repeats });
            return Ok(());
        }
        let mut is_uniform = step.operands().all(|a| self.register(a).is_uniform);
        let mut repeats = self.hoists && step.operands().all(|a| self.terms[a.0].repeats);
        match step {
            Step::Plain(Term::Leaf(Leaf::Core)) => {
                is_uniform = false;
                repeats = false;
            }
            Step::Plain(Term::Leaf(Leaf::Reduce(..))) => {
                is_uniform = self.space.abreast.is_none();
                repeats = false;
            }
            Step::Plain(Term::Leaf(_)) => {
                self.walks += 1;
                let walk = self.space.walk(self.walks);
                is_uniform &= walk.along == 0 && walk.down == 0;
                repeats &= self.space.repeats(self.walks);
            }
            _ => {}
        }
        let size = self.room_size(dtype, is_uniform);
        let offset = if repeats { self.rooms.add(size) } else { self.rooms.reuse(size) };
        let register = Register { term: self.terms.len(), dtype, offset, is_uniform };
        let routines = match step {
            Step::Plain(term) => self.routines(term, register)?,
            Step::Quantize(all) => {
                vec![arithmetic::quantize(register, all.map(|a| self.register(a)))]
            }
            Step::Dequantize(all) => {
                vec![arithmetic::dequantize(register, all.map(|a| self.register(a)))]
            }
            Step::Sigmoid(a) => vec![arithmetic::sigmoid(register, self.register(a))],
            Step::Renamed(_) => Vec::new(),
        };
        self.terms.push(Compiled { register, routines, repeats });
        Ok(())
    }

    /// Frees the rooms of those operands of `step` whose lanes nothing else will read.
    fn release(&mut self, step: Step, is_done: impl Fn(usize) -> bool) {
        for operand in step.operands() {
            let Compiled { register, repeats, .. } = &self.terms[self.register(operand).term];
            let room = [register.offset, self.room_size(register.dtype, register.is_uniform)];
            if is_done(register.term) && !repeats && !self.rooms.free.contains(&room) {
                self.rooms.free.push(room);
            }
        }
    }

    fn routines(&self, term: &Term<Leaf>, out: Register) -> Result<Vec<Routine>> {
        let of = |id: &TermId| self.register(*id);
        let routine = match term {
            Term::Leaf(leaf) => return Ok(self.leaf(leaf, out)?.into_iter().collect()),
            Term::Literal(value) => arithmetic::literal(out, *value),
            Term::Dim(dim) => {
                arithmetic::literal(out, Literal::Int(self.shape.signed(dim)? as i64))
            }
            Term::Unary(op, a) => arithmetic::unary(*op, out, of(a)),
            Term::Binary(op, a, b) => arithmetic::binary(*op, out, [a, b].map(of)),
            Term::Select(condition, a, b) => arithmetic::select(out, [condition, a, b].map(of)),
            Term::Cast(a) => arithmetic::cast(out, of(a)),
            Term::StoreAs(_) => unreachable!("it has the lanes of its operand"),
        };
        let may_exceed = match term {
            // The bitwise operators keep to the bits that their operands have.
            Term::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor, ..) => false,
            Term::Binary(op, ..) => !op.compares(),
            Term::Cast(_) => out.dtype.is_half(),
            _ => matches!(term, Term::Unary(..)),
        };
        Ok([routine]
            .into_iter()
            .chain(may_exceed.then(|| arithmetic::fit(out)).flatten())
            .collect())
    }

    fn leaf(&self, leaf: &Leaf, out: Register) -> Result<Option<Routine>> {
        let shape = self.shape;
        let walk = self.space.walk(self.walks);
        Ok(Some(match leaf {
            Leaf::Load(view) => {
                memory::load(out, Place { buffer: shape.buffer(view.operand), walk })
            }
            Leaf::Gather { view, index, extent, stride, status: (words, word) } => {
                let gather = Gather {
                    from: Place { buffer: shape.buffer(view.operand), walk },
                    index: self.register(*index),
                    extent: shape.signed(extent)? as i64,
                    stride: shape.signed(stride)?,
                    status: shape.buffer(*words),
                    word: *word as usize,
                };
                memory::gather(out, gather)
            }
            Leaf::Position(_) => memory::position(out, walk),
            Leaf::Core => memory::core(out),
            Leaf::Reduce(..) => return Ok(None),
        }))
    }
}
