//! Takes the uploads of large inputs out of a program, so that they overlap their staging.
//!
//! ```text
//! host     write 0 | write 1 | write 2 | write the small inputs, launch the rest
//! device           | copy 0  | copy 1  | copy 2 | the rest of the program
//! ```
//!
//! A recording cannot wait for the host between two copies, so the pieces are issued ahead of it. The
//! plan's memory stays as it is, and the verifier checks the pieces and the rest as one program.

use streamloom_device_api::{
    Access, ByteRange, Command, Device, Limits, Memory, Position, Program, Resources, Stream,
    StreamId,
};
use streamloom_plan::{Plan, Staging, verify};

use crate::{AnyTensor, Result};

/// Staging this much takes far longer than issuing its copy, and the last copy, which nothing hides,
/// is still short. An input is large if it has two whole pieces.
const PIECE_BYTES: u64 = 2 << 20;

/// A plan's program as the pieces of its large inputs, and all that follows them.
pub(crate) struct PiecedProgram {
    pieces: Vec<Piece>,
    pub rest: Program,
}

struct Piece {
    /// The position of its input.
    input: usize,
    /// Its first byte within that input.
    start: usize,
    from: ByteRange,
    to: ByteRange,
}

impl Piece {
    fn copy(&self) -> Command {
        Command::Copy { from: self.from, to: self.to }
    }
}

impl PiecedProgram {
    /// There is none if `plan` has no large input whose upload can come first.
    pub fn of(plan: &Plan, limits: &Limits) -> Result<Option<Self>> {
        let inputs = &plan.staging().inputs;
        let is_large = |it: &ByteRange| it.slot == Staging::UPLOAD && it.len >= 2 * PIECE_BYTES;
        if !limits.writes_beside_copies || limits.shares_memory || !inputs.iter().any(is_large) {
            return Ok(None);
        }
        let program = plan.program();
        let order = program.issue_order()?;
        let mut pieces = Vec::new();
        let mut moved = Vec::new();
        for (turn, position) in order.iter().enumerate() {
            let &Command::Copy { from, to } = program.command(*position) else { continue };
            let Some(input) = inputs.iter().position(|it| *it == from && is_large(it)) else {
                continue;
            };
            // The planner may upload an input late, into memory that earlier values have finished with.
            let mut earlier = order[..turn].iter().flat_map(|it| program.command(*it).accesses());
            if !earlier.any(|access| may_touch(access, to)) {
                pieces.extend(cut(input, from, to));
                moved.push(*position);
            }
        }
        if pieces.is_empty() {
            return Ok(None);
        }
        let pieced = Self { pieces, rest: without(program, moved) };
        let mut whole = pieced.rest.clone();
        whole.streams[0].splice(..0, pieced.pieces.iter().map(Piece::copy));
        verify(&whole).map_err(|violation| streamloom_plan::Error::Unsound(violation.into()))?;
        Ok(Some(pieced))
    }

    /// Whether the input at this position goes in pieces.
    pub fn uploads(&self, input: usize) -> bool {
        self.pieces.iter().any(|piece| piece.input == input)
    }

    /// Writes each piece to the staging, and queues its copy on stream 0 before writing the next.
    ///
    /// # Safety
    ///
    /// The resources are those of an idle frame that is fitted to the plan, and is the caller's alone.
    pub unsafe fn upload<D: Device>(
        &self,
        inputs: &[AnyTensor],
        resources: &mut Resources<'_, D>,
    ) -> Result<()> {
        let staging = &resources.slots[Staging::UPLOAD.index()];
        for piece in &self.pieces {
            let AnyTensor::Host(tensor) = &inputs[piece.input] else {
                unreachable!("a plan has staging only for the inputs that are on the host")
            };
            let bytes = &tensor.as_bytes()[piece.start..][..piece.from.len as usize];
            // SAFETY: only earlier pieces are in flight. They read other bytes of the staging, which
            // this device allows, and write other bytes of the arena.
            unsafe {
                staging.write(&[(piece.from.offset, bytes)])?;
                resources.submit(StreamId(0), &piece.copy())?;
            }
            resources.stream(StreamId(0))?.flush()?;
        }
        Ok(())
    }
}

/// Whether `range` meets the stretch from the first byte of `access` to its last.
fn may_touch(access: Access, range: ByteRange) -> bool {
    let region = access.region;
    let start = region.first.offset;
    let end = start + (region.count - 1) * region.stride + region.first.len;
    region.first.slot == range.slot && start < range.offset + range.len && range.offset < end
}

/// The pieces of one input's copy.
fn cut(input: usize, from: ByteRange, to: ByteRange) -> impl Iterator<Item = Piece> {
    (0..from.len).step_by(PIECE_BYTES as usize).map(move |start| {
        let len = PIECE_BYTES.min(from.len - start);
        let part = |whole: ByteRange| ByteRange { offset: whole.offset + start, len, ..whole };
        Piece { input, start: start as usize, from: part(from), to: part(to) }
    })
}

fn without(program: &Program, mut positions: Vec<Position>) -> Program {
    let mut program = program.clone();
    // From the last to the first, so that no removal moves a command that is yet to be removed.
    positions.sort();
    for position in positions.into_iter().rev() {
        program.streams[position.stream.index()].remove(position.index);
    }
    program
}
