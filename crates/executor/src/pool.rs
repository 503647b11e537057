//! Lends frames to runs, whatever their shape, and buffers to tensors, within a budget in bytes.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};
use streamloom_device_api::{self as device, Device, Memory, MemoryKind};

use crate::flight::{AnyFlight, Flight};
use crate::frame::{Frame, Needs};
use crate::heap::Heap;
use crate::{Error, ErrorKind, Result};

/// Each flight has a frame, so a caller who never waits is made to once there are this many.
const MOST_DETACHED: usize = 16;

pub(crate) struct Pool<D: Device> {
    budget: u64,
    max_allocation: u64,
    /// Whether other threads hold the frames that are out, so that waiting for them can help. Otherwise one
    /// owner has them all, and lands its own flights.
    is_shared: bool,
    state: Mutex<State<D>>,
    changed: Condvar,
}

struct State<D: Device> {
    /// The most recently used last.
    idle: Vec<Frame<D>>,
    /// Idle frames that have a stream and no memory. They do not count as frames.
    couriers: Vec<Frame<D>>,
    /// Buffers that no tensor holds.
    spare: Vec<Arc<D::Memory>>,
    /// The flights that have not landed, the oldest first.
    flights: VecDeque<Arc<Flight<D>>>,
    usage: Usage,
    /// Callers are served in turn, so that small runs cannot keep a large one waiting for ever.
    next_ticket: u64,
    serving: u64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub frames: usize,
    pub bytes: u64,
    pub peak_bytes: u64,
    /// How many times a frame has grown or a buffer has been made.
    pub allocations: u64,
}

/// A frame on loan. It is destroyed unless it is given back, since work may be left in flight.
pub(crate) struct Lease<D: Device> {
    pool: Arc<Pool<D>>,
    frame: Option<Frame<D>>,
    /// What its slots may and must measure. A courier has none.
    sizes: Vec<u64>,
}

/// The buffer that one tensor holds. Whoever drops it has waited for the work that uses it.
pub(crate) struct TensorMemory<D: Device> {
    /// It stays the same object from one tensor to the next, which is how a recording knows it.
    pub memory: Arc<D::Memory>,
    pool: Weak<Pool<D>>,
    /// Otherwise it is the caller's own memory.
    pub is_pooled: bool,
}

/// The size of the least buffer that holds `bytes` bytes.
pub(crate) fn buffer_len(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(256)
}

impl<D: Device> State<D> {
    /// The bytes that runs and tensors hold.
    fn lent(&self) -> u64 {
        self.usage.bytes
            - self
                .idle
                .iter()
                .flat_map(Frame::sizes)
                .chain(self.spare.iter().map(|buffer| buffer.size()))
                .sum::<u64>()
    }

    fn free_spare(&mut self, position: usize) {
        self.usage.bytes -= self.spare.swap_remove(position).size();
        self.idle.iter_mut().for_each(Frame::release_freed_memory);
    }

    /// Frees something that nobody holds, if there is anything.
    fn shed(&mut self) -> bool {
        if let Some(last) = self.spare.len().checked_sub(1) {
            self.free_spare(last);
        } else if !self.idle.is_empty() {
            self.usage.bytes -= self.idle.remove(0).sizes().sum::<u64>();
            self.usage.frames -= 1;
        } else {
            return false;
        }
        true
    }

    /// Counts `bytes` more as held, shedding what it takes to stay within `budget`.
    fn charge(&mut self, bytes: u64, budget: u64) {
        while self.usage.bytes.saturating_add(bytes) > budget && self.shed() {}
        self.usage.bytes += bytes;
        self.usage.peak_bytes = self.usage.peak_bytes.max(self.usage.bytes);
    }
}

impl<D: Device> Pool<D> {
    pub fn new(budget: Option<u64>, max_allocation: u64, is_shared: bool) -> Self {
        let state = Mutex::new(State {
            idle: Default::default(),
            couriers: Default::default(),
            spare: Default::default(),
            flights: Default::default(),
            usage: Default::default(),
            next_ticket: 0,
            serving: 0,
        });
        Self {
            budget: budget.unwrap_or(u64::MAX),
            max_allocation,
            is_shared,
            state,
            changed: Condvar::new(),
        }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    /// Waits for this caller's turn, and until `bytes` more can be lent. Frames come back when their runs
    /// end, but tensors may never, so once no frame is out there is nothing more to wait for.
    fn admit(&self, bytes: u64) -> Result<MutexGuard<'_, State<D>>> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        let fits = |state: &State<D>| state.lent().saturating_add(bytes) <= self.budget;
        self.changed.wait_while(&mut state, |it| it.serving != ticket);
        while self.is_shared && !fits(&state) {
            match state.flights.front().cloned() {
                // Its owner may be this very thread.
                Some(oldest) => MutexGuard::unlocked(&mut state, || self.land(oldest)),
                None if state.usage.frames > state.idle.len() => self.changed.wait(&mut state),
                None => break,
            }
        }
        state.serving += 1;
        self.changed.notify_all();
        if fits(&state) {
            return Ok(state);
        }
        let budget = self.budget;
        let held = state.lent();
        let holders =
            if self.is_shared { "tensors on the device" } else { "the iterations under way" };
        let message = format!(
            "{bytes} more bytes are needed, but {holders} hold {held} of the {budget} that the memory budget leaves"
        );
        Err(Error::new(ErrorKind::OutOfMemory, message))
    }

    /// A frame with leave to hold slots of at least the `needed` sizes.
    pub fn lease(self: &Arc<Self>, needed: &[u64]) -> Result<Lease<D>> {
        let mut state = self.admit(needed.iter().sum())?;
        let fits = |frame: &Frame<D>| {
            frame.sizes().zip(needed).filter(|(size, needed)| size >= needed).count()
                == needed.len()
        };
        let frame = match state.idle.iter().rposition(fits).or(state.idle.len().checked_sub(1)) {
            Some(position) => state.idle.remove(position),
            None => {
                state.usage.frames += 1;
                Frame::new()
            }
        };
        state.usage.bytes -= frame.sizes().sum::<u64>();
        let mut sizes: Vec<u64> = frame.sizes().collect();
        sizes.resize(sizes.len().max(needed.len()), 0);
        for (size, needed) in
            sizes.iter_mut().zip(needed).filter(|(size, needed)| **size < **needed)
        {
            *size = self.padded(*size).max(*needed);
        }
        if state.lent().saturating_add(sizes.iter().sum()) > self.budget {
            sizes = needed.to_vec();
        }
        state.usage.allocations += u64::from(!frame.sizes().eq(sizes.iter().copied()));
        state.charge(sizes.iter().sum(), self.budget);
        Ok(Lease { pool: self.clone(), frame: Some(frame), sizes })
    }

    /// A frame for copies between tensors. Were it any other, each such copy that is under way would
    /// come to hold the memory of a run.
    pub fn courier(self: &Arc<Self>, heap: &Heap<D>) -> device::Result<Lease<D>> {
        let frame = self.state.lock().couriers.pop().unwrap_or_else(Frame::new);
        let mut lease = Lease { pool: self.clone(), frame: Some(frame), sizes: Vec::new() };
        lease.fit(heap, &Needs::to_copy(0, 0)).map(|()| lease)
    }

    /// What must grow grows by a quarter at least, so that slowly rising shapes seldom allocate.
    fn padded(&self, bytes: u64) -> u64 {
        (bytes + bytes / 4).next_multiple_of(256).min(self.max_allocation)
    }

    /// A buffer of at least `bytes` bytes. The caller holds no lease, since this may wait for all to end.
    pub fn buffer(self: &Arc<Self>, heap: &Heap<D>, bytes: u64) -> Result<TensorMemory<D>> {
        if bytes > self.max_allocation {
            return Err(device::Error::OutOfMemory { bytes }.into());
        }
        let least = buffer_len(bytes);
        let mut state = self.admit(least)?;
        let room = self.budget - state.lent();
        let sizes = || state.spare.iter().map(|buffer| buffer.size()).zip(0..);
        let memory =
            match sizes().filter(|(size, _)| (least..=room.min(4 * least)).contains(size)).min() {
                Some((_, position)) => state.spare.swap_remove(position),
                None => {
                    // A buffer that has been outgrown goes, so that a growing tensor leaves no trail.
                    let outgrown =
                        sizes().filter(|(size, _)| (least / 4..least).contains(size)).max();
                    let size = outgrown.map_or(0, |(size, position)| {
                        state.free_spare(position);
                        self.padded(size)
                    });
                    match self.new_buffer(&mut state, heap, size.clamp(least, room)) {
                        // Idle frames, spare buffers and room to grow may be all that stands in the way.
                        Err(device::Error::OutOfMemory { .. }) => {
                            while state.shed() {}
                            self.new_buffer(&mut state, heap, least)?
                        }
                        made => made?,
                    }
                }
            };
        Ok(TensorMemory { memory, pool: Arc::downgrade(self), is_pooled: true })
    }

    fn new_buffer(
        &self,
        state: &mut State<D>,
        heap: &Heap<D>,
        size: u64,
    ) -> device::Result<Arc<D::Memory>> {
        state.charge(size, self.budget);
        state.usage.allocations += 1;
        let memory = heap.allocate(MemoryKind::Device, size);
        memory.map(Arc::new).inspect_err(|_| state.usage.bytes -= size)
    }

    /// The caller's own memory as a buffer.
    pub fn borrowed(self: &Arc<Self>, memory: D::Memory) -> TensorMemory<D> {
        TensorMemory { memory: Arc::new(memory), pool: Arc::downgrade(self), is_pooled: false }
    }

    /// Holds a flight until it lands, whatever its owner does.
    pub fn list(&self, flight: &Arc<Flight<D>>) {
        if self.is_shared {
            self.state.lock().flights.push_back(flight.clone());
            self.changed.notify_all();
        }
    }

    pub fn unlist(&self, flight: &Flight<D>) {
        self.state.lock().flights.retain(|other| !std::ptr::eq(&**other, flight));
    }

    /// Its owner hears of any failure.
    fn land(&self, flight: Arc<Flight<D>>) {
        _ = flight.land();
        // Another thread may have landed it, and be yet to do this.
        self.unlist(&flight);
    }

    pub fn land_all(&self) {
        let flights = self.state.lock().flights.clone();
        flights.into_iter().for_each(|flight| self.land(flight));
    }

    /// Lands the detached flights that nobody would, and if another `is_detached`, any that are too many.
    pub fn make_way(&self, is_detached: bool) {
        let state = self.state.lock();
        let detached = || state.flights.iter().filter(|flight| flight.is_detached);
        let excess = (detached().count() + usize::from(is_detached)).saturating_sub(MOST_DETACHED);
        let due = Vec::from_iter(detached().take(excess).cloned());
        let forgotten = detached().skip(excess).filter(|flight| Arc::strong_count(flight) == 1);
        let forgotten = Vec::from_iter(forgotten.cloned());
        drop(state);
        let over = forgotten.into_iter().filter(|flight| flight.is_over());
        due.into_iter().chain(over).for_each(|flight| self.land(flight));
    }

    /// Frees every frame and buffer that nobody holds.
    pub fn trim(&self) {
        let mut state = self.state.lock();
        state.couriers.clear();
        while state.shed() {}
    }

    /// Drops the recordings of the frames that no run holds.
    pub fn forget_recordings(&self) {
        self.state.lock().idle.iter_mut().for_each(|frame| frame.recordings.clear());
    }
}

impl<D: Device> TensorMemory<D> {
    pub fn belongs_to(&self, pool: &Arc<Pool<D>>) -> bool {
        std::ptr::eq(self.pool.as_ptr(), Arc::as_ptr(pool))
    }
}

impl<D: Device> Drop for TensorMemory<D> {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade().filter(|_| self.is_pooled) {
            pool.state.lock().spare.push(self.memory.clone());
            pool.changed.notify_all();
        }
    }
}

impl<D: Device> Lease<D> {
    pub fn frame(&mut self) -> &mut Frame<D> {
        self.frame.as_mut().expect("a lease has its frame until it ends")
    }

    /// Fits the frame to the sizes that the pool has allowed it.
    pub fn fit(&mut self, heap: &Heap<D>, needs: &Needs) -> device::Result<()> {
        let frame = self.frame.as_mut().expect("a lease has its frame until it ends");
        frame.fit(heap, needs, &self.sizes)
    }

    /// Returns the frame, which has been fitted and is idle.
    pub fn give_back(mut self) {
        // Under the lock, so that no buffer is freed between this look and the frame's return.
        let mut state = self.pool.state.lock();
        self.frame.iter_mut().for_each(Frame::release_freed_memory);
        let idle = if self.sizes.is_empty() { &mut state.couriers } else { &mut state.idle };
        idle.extend(self.frame.take());
    }
}

impl<D: Device> Drop for Lease<D> {
    fn drop(&mut self) {
        // Dropping its streams waits for their work.
        if self.frame.take().is_some() && !self.sizes.is_empty() {
            let usage = &mut self.pool.state.lock().usage;
            usage.bytes -= self.sizes.iter().sum::<u64>();
            usage.frames -= 1;
        }
        self.pool.changed.notify_all();
    }
}
