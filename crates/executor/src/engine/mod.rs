//! A session's workings, generic over its device.
//!
//! [`Engine`] holds the state, and each file gives it the methods for one job. A run descends through them:
//!
//! ```text
//! any --> run --> variants --> flow --> run_segment --> planning, lend, replay
//!                              ^        ^
//! a pipeline --> stage --------+--------+
//! ```

mod any;
mod backup;
mod context;
mod flow;
mod lend;
mod load;
mod planning;
mod race;
mod replay;
mod run;
mod run_segment;
mod segment;
mod stage;
mod transfer;
mod tuning;
mod variables;
mod variants;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use streamloom_device_api::{self as device, Device, DeviceInfo};

use streamloom_graph::flow::Flow;
use streamloom_plan::Options;

pub(crate) use self::any::AnyEngine;
pub(crate) use self::backup::Backup;

pub(crate) use self::run::RunRequest;
pub(crate) use self::run_segment::InFlight;
use self::segment::Segment;
pub(crate) use self::stage::{Download, StageRun};
use self::variants::Variants;
use crate::frame::Needs;
use crate::heap::Heap;
use crate::hooks::ActiveHooks;
use crate::kernels::{KernelCache, WinnerCache};

use crate::pool::{Lease, Pool};
use crate::{Error, Listener, Result};

pub(crate) struct Engine<D: Device> {
    pool: Arc<Pool<D>>,
    segments: Vec<Segment<D>>,
    kernels: KernelCache<D>,
    /// Present if the session tunes.
    winners: Option<Mutex<WinnerCache>>,
    variables: Vec<D::Memory>,
    /// What must be put back into the variables before their next use. Whoever uses them holds this
    /// lock until that work is over.
    unrestored: RwLock<Vec<Backup>>,
    /// Whether runs come from many threads. Otherwise a pipeline issues them all, and orders them itself.
    is_shared: bool,
    /// After the pool, so that the frames' epilogues come before the session's.
    hooks: ActiveHooks,
    heap: Heap<D>,
    /// The device as the planner sees it.
    info: DeviceInfo,
    /// A session's one flow, or one for each stage of a pipeline. All have the same variables.
    flows: Vec<Flow>,
    /// Present if a run could break an assumption of a session's graph.
    variants: Option<Variants<D>>,
    options: Options,
    /// The bytes of weights and variables.
    fixed_bytes: u64,
    replay: bool,
    max_trips: u64,
    kernel_listeners: Arc<[Arc<dyn Listener>]>,
    counters: Counters,
}

#[derive(Default)]
struct Counters {
    issued: AtomicU64,
    replayed: AtomicU64,
    plans: AtomicU64,
    recordings: AtomicU64,
    updates: AtomicU64,
    failed_recordings: AtomicU64,
    submit_ns: AtomicU64,
    frames: AtomicU64,
    tuned: AtomicU64,
}

impl<D: Device> Engine<D> {
    /// A frame that has what `needs` asks for.
    fn lease(&self, needs: &Needs) -> Result<Lease<'_, D>> {
        let attempt = || {
            let mut lease = self.pool.lease(&needs.sizes)?;
            let frame = lease.frame();
            if frame.hooks.is_none() {
                frame.hooks = Some(self.hooks.frame(self.counters.frames.fetch_add(1, Relaxed))?);
            }
            Ok::<_, Error>(lease.fit(&self.heap, needs).map(|()| lease))
        };
        match attempt()? {
            // Idle frames and room to grow may be all that stands in the way.
            Err(device::Error::OutOfMemory { .. }) => {
                self.pool.trim();
                Ok(attempt()??)
            }
            fitted => Ok(fitted?),
        }
    }
}
