//! A session's workings, generic over its device.
//!
//! [`Engine`] holds the state, and each file gives it the methods for one job. A run descends through them:
//!
//! ```text
//! any --> submit --> variants --> flow --> loops --> run_segment --> planning, lend, replay
//!           '------> transfer, variables
//! ```

mod any;
mod backup;
mod context;
mod flow;
mod lend;
mod load;
mod loops;
mod planning;
mod prepare;
mod race;
mod replay;
mod run_segment;
mod segment;
mod submit;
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
pub(crate) use self::load::{FusedSegment, fuse_segments};
use self::segment::Segment;
pub(crate) use self::submit::{Job, Request, Run, Submitted};
use self::variants::Variants;
use crate::frame::Needs;
use crate::heap::Heap;
use crate::hooks::ActiveHooks;
use crate::kernels::{KernelCache, WinnerCache};

use crate::pool::{Lease, Pool};
use crate::{Error, Listener, Precompiled, Result};

pub(crate) struct Engine<D: Device> {
    pool: Arc<Pool<D>>,
    segments: Vec<Segment<D>>,
    kernels: KernelCache<D>,
    precompiled: Option<Precompiled>,
    /// Present if the session tunes.
    winners: Option<Mutex<WinnerCache>>,
    variables: Vec<D::Memory>,
    variables_lock: RwLock<()>,
    /// What must be put back into the variables before their next use, the oldest first.
    unrestored: Arc<Mutex<Vec<Backup>>>,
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

/// Work may outlive every handle to it, but not the hooks and the weights.
impl<D: Device> Drop for Engine<D> {
    fn drop(&mut self) {
        self.pool.land_all();
    }
}

impl<D: Device> Engine<D> {
    /// A frame that has what `needs` asks for.
    fn lease(&self, needs: &Needs) -> Result<Lease<D>> {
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
