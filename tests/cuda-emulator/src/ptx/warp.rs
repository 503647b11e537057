//! Runs one warp until all its lanes have exited or reached a barrier.
//!
//! Lanes that branch apart form groups. The group that is furthest back in the code runs first, and
//! groups that meet merge. That is only for speed: wherever lanes must be together, at a shuffle or
//! a barrier, they wait for each other, however the compiler laid the code out.

use super::access::Spaces;
use super::lanes::{Mask, Register, Registers, WARP, lanes};
use super::{Collective, Instruction, Operation, Poll, Shuffle, Tally};
use crate::fault::Fault;
use crate::status::Status;

#[derive(Clone, Copy)]
struct Group {
    pc: usize,
    mask: Mask,
}

pub struct Warp {
    pub file: Registers,
    index: usize,
    /// The lanes that have not exited.
    pub alive: Mask,
    /// Sorted with the furthest back last.
    runnable: Vec<Group>,
    /// Groups at a collective instruction that some of its members have not reached.
    stalled: Vec<Group>,
    at_barrier: Option<Group>,
}

impl Warp {
    pub fn new(index: usize, file: Registers) -> Self {
        Self { file, index, alive: 0, runnable: Vec::new(), stalled: Vec::new(), at_barrier: None }
    }

    pub fn start(&mut self, mask: Mask) {
        self.alive = mask;
        self.schedule(0, mask);
    }

    /// Lets the warp past its barrier, and says where that was.
    pub fn release(&mut self) -> Option<usize> {
        let Group { pc, mask } = self.at_barrier.take()?;
        self.schedule(pc + 1, mask);
        Some(pc)
    }

    fn schedule(&mut self, pc: usize, mask: Mask) {
        match self.runnable.binary_search_by(|group| pc.cmp(&group.pc)) {
            _ if mask == 0 => {}
            Ok(same) => self.runnable[same].mask |= mask,
            Err(place) => self.runnable.insert(place, Group { pc, mask }),
        }
    }

    pub fn run(&mut self, code: &[Instruction], spaces: &mut Spaces) -> Result<(), Fault> {
        let on_line = |fault: Fault, pc: usize| {
            fault.at(format_args!("on line {} of the PTX", code[pc].line))
        };
        while let Some(mut group) = self.runnable.pop() {
            self.advance(&mut group, code, spaces).map_err(|fault| on_line(fault, group.pc))?;
        }
        match self.stalled.first() {
            Some(group) => {
                let fault = Fault::silent(
                    "divergent warp: lanes that an instruction waits for never arrive",
                );
                Err(on_line(fault, group.pc))
            }
            None => Ok(()),
        }
    }

    /// Runs a group until it splits, waits, exits or catches up with another.
    fn advance(
        &mut self,
        group: &mut Group,
        code: &[Instruction],
        spaces: &mut Spaces,
    ) -> Result<(), Fault> {
        let next_group = self.runnable.last().map_or(usize::MAX, |other| other.pc);
        while group.pc < next_group {
            let Instruction { guard, operation, .. } = &code[group.pc];
            let mask = match *guard {
                None => group.mask,
                Some((predicate, true)) => group.mask & self.file.holds(predicate),
                Some((predicate, false)) => group.mask & !self.file.holds(predicate),
            };
            if let Some(counts) = &mut spaces.counts {
                counts.instructions += 1;
            }
            match operation {
                _ if mask == 0 => {}
                Operation::Compute(compute) => compute(&mut self.file, mask),
                Operation::Memory(transfer) => {
                    transfer.run(&mut self.file, mask, self.index, spaces)?
                }
                Operation::AwaitPrerequisites => spaces.dependency.wait(self.index, mask),
                Operation::LaunchDependents => {
                    spaces.dependency.launch_dependents(self.index, mask)
                }
                Operation::AsyncCopy(copy) => copy.run(&self.file, mask, self.index, spaces)?,
                Operation::Matrix(matrix) if mask == Mask::MAX => {
                    matrix.run(&mut self.file, self.index, spaces)?
                }
                Operation::Branch(target) if mask == group.mask => {
                    group.pc = *target;
                    continue;
                }
                _ => {
                    self.schedule(group.pc + 1, group.mask & !mask);
                    return self.divert(Group { pc: group.pc, mask }, operation, spaces);
                }
            }
            group.pc += 1;
        }
        self.schedule(group.pc, group.mask);
        Ok(())
    }

    fn divert(
        &mut self,
        group: Group,
        operation: &Operation,
        spaces: &mut Spaces,
    ) -> Result<(), Fault> {
        match operation {
            Operation::Branch(target) => self.schedule(*target, group.mask),
            Operation::Exit => {
                self.alive &= !group.mask;
                // Nobody waits for a lane that has exited.
                for Group { pc, mask } in std::mem::take(&mut self.stalled) {
                    self.schedule(pc, mask);
                }
            }
            Operation::Trap => return Err(Fault { status: Status::LAUNCH_FAILED, message: None }),
            Operation::Barrier(_) => {
                let waiting = self.at_barrier.get_or_insert(group);
                if waiting.pc != group.pc {
                    return Err(Fault::silent(
                        "divergent warp: its lanes wait at different barriers",
                    ));
                }
                waiting.mask |= group.mask;
            }
            Operation::Collective { members, what } => {
                let ready = self.gather(group, *members)?;
                match what {
                    _ if ready == 0 => {}
                    Collective::Synchronize => spaces.shared.synchronize_warp(self.index),
                    Collective::Vote(tally) => self.vote(tally, ready, *members),
                    &Collective::Shuffle { mode, to, in_range, operands } => {
                        self.shuffle(mode, [to, in_range], operands, ready, *members);
                    }
                }
                self.schedule(group.pc + 1, ready);
            }
            Operation::Matrix(_) if self.alive != Mask::MAX => {
                return Err(Fault::silent(
                    "divergent warp: `mma` and `ldmatrix` need all 32 lanes",
                ));
            }
            Operation::Matrix(matrix) => {
                let present = self.rejoin(group);
                if present == Mask::MAX {
                    matrix.run(&mut self.file, self.index, spaces)?;
                    self.schedule(group.pc + 1, present);
                } else {
                    self.stalled.push(Group { pc: group.pc, mask: present });
                }
            }
            Operation::Compute(_)
            | Operation::Memory(_)
            | Operation::AsyncCopy(_)
            | Operation::AwaitPrerequisites
            | Operation::LaunchDependents => {
                unreachable!("these keep a group whole")
            }
        }
        Ok(())
    }

    /// The group's lanes, and those that stalled at the same instruction, which no longer do.
    fn rejoin(&mut self, group: Group) -> Mask {
        let earlier = self.stalled.extract_if(.., |other| other.pc == group.pc);
        earlier.fold(group.mask, |mask, other| mask | other.mask)
    }

    /// The lanes here whose members have all arrived. The others stall.
    fn gather(&mut self, group: Group, members: Register) -> Result<Mask, Fault> {
        let present = self.rejoin(group);
        let mut ready = 0;
        for lane in lanes(present) {
            let members = self.file[members][lane] as Mask;
            if members & 1 << lane == 0 {
                return Err(Fault::silent(format_args!(
                    "divergent warp: lane {lane} is not in its own mask"
                )));
            }
            ready |= Mask::from(members & self.alive & !present == 0) << lane;
        }
        if ready != present {
            self.stalled.push(Group { pc: group.pc, mask: present & !ready });
        }
        Ok(ready)
    }

    fn vote(&mut self, tally: &Tally, ready: Mask, members: Register) {
        let holds = self.file.holds(tally.predicate);
        for lane in lanes(ready) {
            let voters = self.file[members][lane] as Mask & ready;
            self.file[tally.to][lane] = match tally.how {
                Poll::Ballot => (holds & voters).into(),
                how => how.outcome((holds & voters).count_ones(), voters.count_ones()),
            };
        }
    }

    fn shuffle(
        &mut self,
        mode: Shuffle,
        [to, in_range]: [Register; 2],
        [value, distance, bounds]: [Register; 3],
        ready: Mask,
        members: Register,
    ) {
        let values = self.file[value];
        for lane in lanes(ready) {
            let field =
                |register: Register, shift: u32| (self.file[register][lane] >> shift) as i32 & 31;
            let own = lane as i32;
            let distance = field(distance, 0);
            let segment = field(bounds, 8);
            let edge = own & segment | field(bounds, 0) & !segment;
            let source = match mode {
                Shuffle::Up => own - distance,
                Shuffle::Down => own + distance,
                Shuffle::Butterfly => own ^ distance,
                Shuffle::Index => own & segment | distance & !segment,
            };
            let valid = if matches!(mode, Shuffle::Up) { source >= edge } else { source <= edge };
            let source = if valid { source as usize % WARP } else { lane };
            // An absent lane gives an unspecified value, which a kernel is free to discard.
            let present = ready & self.file[members][lane] as Mask & 1 << source != 0;
            self.file[to][lane] = if present { values[source] } else { u64::MAX };
            self.file[in_range][lane] = valid.into();
        }
    }
}

impl Poll {
    pub fn outcome(self, ayes: u32, voters: u32) -> u64 {
        match self {
            Self::All => (ayes == voters).into(),
            Self::Any => (ayes > 0).into(),
            Self::Ballot | Self::Count => ayes.into(),
        }
    }
}
