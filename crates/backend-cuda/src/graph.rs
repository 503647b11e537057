//! Records a program as a CUDA graph.
//!
//! The program is issued as usual, under stream capture, so its records and waits become the
//! graph's edges. It is issued to streams and events made for the purpose: a capture that goes
//! wrong then spoils nothing of the caller's, and other threads may go on using the caller's events.

use std::cell::Cell;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{
    CUgraph, CUgraphExec, CUresult, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus,
};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use streamloom_device_api::{Command, Error, Position, Program, Resources, Result, Work};

use crate::context::{Context, call};
use crate::driver::cu;
use crate::handle::Handle;
use crate::ledger::Ledger;
use crate::node::Node;
use crate::{CudaDevice, CudaEvent, CudaStream};

/// How often a capture is tried if something spoils it. A `cudaDeviceSynchronize` on any thread does,
/// and another library may call that at any time.
const CAPTURE_ATTEMPTS: u32 = 4;

/// Shared by captures. It is process-wide because primary contexts are.
static CAPTURES: RwLock<()> = RwLock::new(());

/// Waits until no capture is under way, and keeps new ones from starting. Destroying a cuBLAS
/// handle waits for the whole device, which would invalidate every thread's capture.
pub(crate) fn exclude_captures() -> RwLockWriteGuard<'static, ()> {
    CAPTURES.write()
}

pub(crate) struct Graph {
    pub(crate) executable: Handle<CUgraphExec>,
    /// The memory, kernels and cuBLAS handles that it uses. The driver keeps none of them alive.
    _uses: Vec<Ledger>,
    /// The nodes that can be changed. They belong to the graph that was captured, so that lives on.
    nodes: Mutex<HashMap<Position, Node>>,
    _captured: Handle<CUgraph>,
}

/// A program recorded by a [`CudaDevice`] as a CUDA graph.
pub struct CudaReplay {
    pub(crate) graph: Arc<Graph>,
    /// The driver's graph objects are not thread-safe.
    _not_sync: PhantomData<Cell<()>>,
}

/// Why a recording failed.
struct Failure {
    error: Error,
    was_invalidated: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, was_invalidated: false }
    }
}

impl CudaReplay {
    pub(crate) fn record(
        context: &Arc<Context>,
        program: &Program,
        resources: &mut Resources<'_, CudaDevice>,
    ) -> Result<Self> {
        resources.check(program)?;
        check_forks(program)?;
        for _ in 1..CAPTURE_ATTEMPTS {
            match Self::record_once(context, program, resources) {
                Err(Failure { was_invalidated: true, .. }) => {}
                outcome => return outcome.map_err(|failure| failure.error),
            }
        }
        Self::record_once(context, program, resources).map_err(|failure| failure.error)
    }

    fn record_once(
        context: &Arc<Context>,
        program: &Program,
        resources: &mut Resources<'_, CudaDevice>,
    ) -> Result<Self, Failure> {
        let order = program.issue_order()?;
        let is_product = |command: &Command| matches!(command, Command::Launch(l) if matches!(l.work, Work::Gemm(_)));
        let stand_in = |(index, stream): (usize, &mut CudaStream)| {
            context.owns(stream.context(), "the stream")?;
            stream
                .stand_in(program.streams.get(index).is_some_and(|all| all.iter().any(is_product)))
        };
        let originals = &mut resources.streams[..program.streams.len().max(1)];
        let mut streams = originals
            .iter_mut()
            .map(|stream| &mut **stream)
            .enumerate()
            .map(stand_in)
            .collect::<Result<Vec<_>>>()?;
        let events =
            (0..program.events).map(|_| CudaEvent::new(context)).collect::<Result<Vec<_>>>()?;

        let origin = streams[0].handle.raw();
        let Resources { kernels, slots, .. } = *resources;
        let mut captured = Resources::<CudaDevice> {
            kernels,
            slots,
            events: &events,
            streams: streams.iter_mut().collect(),
        };
        let mut nodes = HashMap::new();
        let graph = capture(context, origin, || {
            for &at in &order {
                let command = program.command(at);
                // SAFETY: every stream with commands has joined the capture, so none of them runs.
                unsafe { captured.submit(at.stream, command) }?;
                if Node::can_stand_for(command) {
                    let node = Node::just_captured(&captured.stream(at.stream)?.handle)?;
                    nodes.extend(node.map(|node| (at, node)));
                }
            }
            Ok(())
        })?;

        let mut raw = null_mut();
        // SAFETY: the pointer is valid, the graph is live, and the executable is new.
        let executable = unsafe {
            let instantiate =
                || call!(context, cuGraphInstantiateWithFlags(&mut raw, graph.raw(), 0));
            context.driver.beside_captures(instantiate)?;
            Handle::new(context, raw, context.driver.api.cuGraphExecDestroy)
        };
        let uses = streams.iter_mut().map(|stream| std::mem::take(&mut stream.ledger)).collect();
        let graph = Graph { executable, _uses: uses, nodes: Mutex::new(nodes), _captured: graph };
        Ok(Self { graph: Arc::new(graph), _not_sync: PhantomData })
    }

    /// # Safety
    ///
    /// As for `Device::update`.
    pub(crate) unsafe fn update(
        &mut self,
        context: &Arc<Context>,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, CudaDevice>,
    ) -> Result<bool> {
        resources.check(program)?;
        let executable = &self.graph.executable;
        context.owns(executable.context(), "the replay")?;
        let mut nodes = self.graph.nodes.lock();
        let is_possible =
            |at: &Position| nodes.contains_key(at) && Node::can_stand_for(program.command(*at));
        if !changed.iter().all(is_possible) {
            return Ok(false);
        }
        context.enter()?;
        for at in changed {
            let node = nodes.get_mut(at).expect("it was just found");
            // SAFETY: the node is this graph's, whose context is current. The caller says that it is not
            // in flight, and that the command is of the node's kind.
            unsafe { node.set(executable, program.command(*at), resources) }?;
        }
        Ok(true)
    }
}

/// A stream joins a capture by waiting for it. One that began otherwise would really run.
fn check_forks(program: &Program) -> Result<()> {
    let mut firsts = program.streams.iter().skip(1).filter_map(|commands| commands.first());
    if firsts.all(|first| matches!(first, Command::Wait(_))) {
        return Ok(());
    }
    Err(Error::Invalid("a side stream does not begin with a wait".into()))
}

/// The graph of what `issue` queues on `origin`, and on the streams that fork from it.
fn capture(
    context: &Arc<Context>,
    origin: CUstream,
    issue: impl FnOnce() -> Result<()>,
) -> Result<Handle<CUgraph>, Failure> {
    let _capturing = CAPTURES.read();
    context.enter()?;
    // In this mode other threads may allocate and free meanwhile.
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    // SAFETY: the stream is live.
    unsafe { call!(context, cuStreamBeginCapture_v2(origin, mode)) }?;
    let issued = issue();
    let mut was_invalidated = false;
    let mut end = || {
        let mut raw = null_mut();
        // SAFETY: the stream is live, this thread began its capture, and the graph is new.
        unsafe {
            let status = cu!(context.driver, cuStreamEndCapture(origin, &mut raw));
            was_invalidated |= status.is(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
            context.check(status)?;
            Ok(Handle::new(context, raw, context.driver.api.cuGraphDestroy))
        }
    };
    let graph = end();
    if graph.is_err() {
        // A capture that is left open would bar this thread from allocating for ever.
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
        // SAFETY: the pointer is valid, and the stream is live.
        let _ = unsafe { call!(context, cuStreamIsCapturing(origin, &mut status)) };
        if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
            drop(end());
        }
    }
    issued.and(graph).map_err(|error| Failure { error, was_invalidated })
}
