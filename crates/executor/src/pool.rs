//! Lends frames to runs, whatever their shape, within a budget in bytes.

use parking_lot::{Condvar, Mutex};
use streamloom_device_api::Device;

use crate::frame::Frame;

pub(crate) struct FramePool<D: Device> {
    budget: Option<u64>,
    max_allocation: u64,
    state: Mutex<State<D>>,
    changed: Condvar,
}

struct State<D: Device> {
    /// The most recently used last.
    idle: Vec<Frame<D>>,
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
}

/// A frame on loan. It is destroyed unless it is given back, since work may be left in flight.
pub(crate) struct Lease<'a, D: Device> {
    pool: &'a FramePool<D>,
    frame: Option<Frame<D>>,
    /// What its slots may and must measure.
    pub sizes: Vec<u64>,
}

impl<D: Device> FramePool<D> {
    pub fn new(budget: Option<u64>, max_allocation: u64) -> Self {
        let state = State { idle: Vec::new(), usage: Usage::default(), next_ticket: 0, serving: 0 };
        Self { budget, max_allocation, state: Mutex::new(state), changed: Condvar::new() }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    /// A frame with leave to hold slots of at least the `needed` sizes, which together are within the
    /// budget. Waits while other runs hold too much of it.
    pub fn lease(&self, needed: &[u64]) -> Lease<'_, D> {
        let (budget, least) = (self.budget.unwrap_or(u64::MAX), needed.iter().sum::<u64>());
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        let lent = |state: &State<D>| {
            state.usage.bytes - state.idle.iter().flat_map(Frame::sizes).sum::<u64>()
        };
        self.changed.wait_while(&mut state, |state| {
            state.serving != ticket || lent(state) > budget.saturating_sub(least)
        });
        state.serving += 1;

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
        let mut sizes = self.grown(frame.sizes().collect(), needed);
        if state.usage.bytes.saturating_add(sizes.iter().sum()) > budget {
            sizes = needed.to_vec();
        }
        while state.usage.bytes + sizes.iter().sum::<u64>() > budget && !state.idle.is_empty() {
            Self::destroy_oldest(&mut state);
        }
        state.usage.bytes += sizes.iter().sum::<u64>();
        state.usage.peak_bytes = state.usage.peak_bytes.max(state.usage.bytes);
        self.changed.notify_all();
        Lease { pool: self, frame: Some(frame), sizes }
    }

    /// A slot that must grow grows by a quarter at least, so that slowly rising shapes seldom allocate.
    fn grown(&self, mut sizes: Vec<u64>, needed: &[u64]) -> Vec<u64> {
        sizes.resize(sizes.len().max(needed.len()), 0);
        for (size, needed) in
            sizes.iter_mut().zip(needed).filter(|(size, needed)| **size < **needed)
        {
            *size = (*size + *size / 4).next_multiple_of(256).min(self.max_allocation).max(*needed);
        }
        sizes
    }

    /// Frees every frame that no run holds.
    pub fn trim(&self) {
        let mut state = self.state.lock();
        while !state.idle.is_empty() {
            Self::destroy_oldest(&mut state);
        }
    }

    fn destroy_oldest(state: &mut State<D>) {
        state.usage.bytes -= state.idle.remove(0).sizes().sum::<u64>();
        state.usage.frames -= 1;
    }
}

impl<D: Device> Lease<'_, D> {
    /// The frame, and the sizes that it is to be fitted to.
    pub fn parts(&mut self) -> (&mut Frame<D>, &[u64]) {
        (self.frame.as_mut().expect("a lease has its frame until it ends"), &self.sizes)
    }

    /// Returns the frame, which has been fitted and is idle.
    pub fn give_back(mut self) {
        self.pool.state.lock().idle.extend(self.frame.take());
    }
}

impl<D: Device> Drop for Lease<'_, D> {
    fn drop(&mut self) {
        // Dropping its streams waits for their work.
        if self.frame.take().is_some() {
            let usage = &mut self.pool.state.lock().usage;
            usage.bytes -= self.sizes.iter().sum::<u64>();
            usage.frames -= 1;
        }
        self.pool.changed.notify_all();
    }
}
