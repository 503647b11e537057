//! Runs a grid, one block at a time.

use super::access::Spaces;
use super::async_copy::InFlight;
use super::dependency::{Actors, Dependency, Signals};
use super::lanes::{Mask, Registers, WARP};
use super::shared::Shared;
use super::warp::Warp;
use super::{Kernel, Operation, Preset};
use crate::counts::Counts;
use crate::fault::Fault;
use crate::memory::{Memory, POISON};

/// A kernel's geometry and arguments.
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub arguments: Vec<u8>,
    /// Whether it may start before the kernels ahead of it have finished.
    pub programmatic: bool,
}

/// The place of the `index`th element of a box, with x moving fastest.
fn coordinates(index: u64, size: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = size.map(u64::from);
    [index % x, index / x % y, index / x / y]
}

impl Kernel {
    /// Runs the blocks, and the warps of each, forwards or backwards as `random` says.
    pub fn run(
        &self,
        launch: &Launch,
        variables: &[u64],
        global: &mut Memory,
        actors: &Actors,
        random: &mut fastrand::Rng,
        counts: Option<&mut Counts>,
    ) -> Result<Signals, Fault> {
        let threads = launch.block.iter().product::<u32>() as usize;
        let shared_bytes = match launch.dynamic_shared {
            0 => self.shared_bytes,
            bytes => self.dynamic_shared_start() + bytes,
        };
        let mut spaces = Spaces {
            global,
            context: actors.late.context,
            dependency: Dependency::new(actors),
            shared: Shared::new(shared_bytes as usize, self.shared_grain),
            in_flight: std::iter::repeat_with(InFlight::default).take(threads).collect(),
            local: vec![POISON; threads * self.local_bytes as usize],
            local_bytes: self.local_bytes as usize,
            arguments: launch.arguments.clone(),
            counts,
        };
        let mut warps: Vec<(Warp, Mask)> = (0..threads.div_ceil(WARP))
            .map(|index| {
                let mask = !Mask::MAX.unbounded_shl((threads - index * WARP) as u32);
                (Warp::new(index, self.preset(index, launch, variables)), mask)
            })
            .collect();
        if random.bool() {
            warps.reverse();
        }

        let blocks = launch.grid.map(u64::from).iter().product::<u64>();
        let backwards = random.bool();
        for index in 0..blocks {
            let block =
                coordinates(if backwards { blocks - 1 - index } else { index }, launch.grid);
            for (warp, mask) in &mut warps {
                for &(register, preset) in &self.presets {
                    if let Preset::Block(axis) = preset {
                        warp.file[register] = [block[axis]; WARP];
                    }
                }
                warp.start(*mask);
            }
            self.run_block(&mut warps, &mut spaces)
                .map_err(|fault| fault.at(format_args!("in block {block:?}")))?;
        }
        Ok(spaces.dependency.signals)
    }

    fn dynamic_shared_start(&self) -> u32 {
        self.shared_bytes.next_multiple_of(self.dynamic_shared_alignment)
    }

    fn preset(&self, warp: usize, launch: &Launch, variables: &[u64]) -> Registers {
        let mut file = Registers::new(self.registers);
        for &(register, preset) in &self.presets {
            file[register] = std::array::from_fn(|lane| match preset {
                Preset::Constant(value) => value,
                Preset::Variable(index) => variables[index],
                Preset::DynamicShared => self.dynamic_shared_start().into(),
                Preset::Thread(axis) => {
                    coordinates((warp * WARP + lane) as u64, launch.block)[axis]
                }
                Preset::BlockSize(axis) => launch.block[axis].into(),
                Preset::GridSize(axis) => launch.grid[axis].into(),
                Preset::Lane => lane as u64,
                Preset::Block(_) => 0,
            });
        }
        file
    }

    fn run_block(&self, warps: &mut [(Warp, Mask)], spaces: &mut Spaces) -> Result<(), Fault> {
        spaces.shared.start_block();
        spaces.dependency.start_block();
        while warps.iter().any(|(warp, _)| warp.alive != 0) {
            for (warp, _) in warps.iter_mut() {
                warp.run(&self.code, spaces)?;
            }
            // Every thread has now exited or reached a barrier, which opens as it does on hardware.
            spaces.shared.synchronize_block();
            let mut ayes = 0;
            let mut voters = 0;
            let mut tallies = Vec::new();
            for (warp, _) in warps.iter_mut() {
                if let Some(pc) = warp.release()
                    && let Operation::Barrier(Some(tally)) = &self.code[pc].operation
                {
                    ayes += (warp.file.holds(tally.predicate) & warp.alive).count_ones();
                    voters += warp.alive.count_ones();
                    tallies.push((warp, tally));
                }
            }
            for (warp, tally) in tallies {
                warp.file[tally.to] = [tally.how.outcome(ayes, voters); WARP];
            }
        }
        // A block may end with copies in flight, which must not trouble the next one.
        for (thread, in_flight) in spaces.in_flight.iter_mut().enumerate() {
            in_flight.land_all(thread, &mut spaces.shared);
        }
        Ok(())
    }
}
