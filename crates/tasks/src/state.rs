//! The tasks that have not ended, and the edges between them. Plain data, behind the scheduler's lock.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use crate::body::Body;
use crate::error::Error;
use crate::sync::{Condvar, thread};

/// Names a task. It goes stale when the task ends, and never names another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id {
    slot: usize,
    generation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Draft,
    Submitted,
    Running,
    /// It will never run, and a thread is dropping what it holds.
    Doomed,
}

pub(crate) struct Entry {
    pub pool: u32,
    pub phase: Phase,
    /// Whether its pool counts it as outstanding.
    pub counted: bool,
    /// Whether a thread sleeps until it ends.
    pub watched: bool,
    /// Whoever takes this must end the task.
    pub body: Option<Arc<dyn Body>>,
    /// Boxed, so that a task without edges stays small.
    pub edges: Option<Box<Edges>>,
}

#[derive(Default)]
pub(crate) struct Edges {
    /// How many predecessors have not ended.
    pub blockers: usize,
    pub predecessors: Vec<Id>,
    /// Running tasks that wait for this one are among them, so one search finds both kinds of cycle.
    pub successors: Vec<Id>,
    /// The task that this one last waited for.
    pub awaited: Option<Id>,
}

impl Entry {
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Submitted && self.edges.as_ref().is_none_or(|it| it.blockers == 0)
    }

    pub fn edges(&mut self) -> &mut Edges {
        self.edges.get_or_insert_default()
    }
}

#[derive(Default)]
pub(crate) struct Table {
    slots: Vec<(u64, Option<Entry>)>,
    free: Vec<usize>,
}

impl Table {
    pub fn insert(&mut self, entry: Entry) -> Id {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push((0, None));
            self.slots.len() - 1
        });
        self.slots[slot].1 = Some(entry);
        Id { slot, generation: self.slots[slot].0 }
    }

    pub fn remove(&mut self, id: Id) -> Entry {
        let (generation, entry) = &mut self.slots[id.slot];
        *generation += 1;
        self.free.push(id.slot);
        entry.take().expect("a task ends once")
    }

    pub fn get(&self, id: Id) -> Option<&Entry> {
        let (generation, entry) = &self.slots[id.slot];
        entry.as_ref().filter(|_| *generation == id.generation)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Entry> {
        let (generation, entry) = &mut self.slots[id.slot];
        entry.as_mut().filter(|_| *generation == id.generation)
    }

    pub fn select(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Id> {
        let slots = self.slots.iter().enumerate();
        let slots = slots.filter(|(_, (_, entry))| entry.as_ref().is_some_and(&wanted));
        slots.map(|(slot, (generation, _))| Id { slot, generation: *generation }).collect()
    }

    /// Whether `later` is `earlier`, or cannot end before it.
    ///
    /// It searches from both ends in step, and stops when either runs out. So joining two chains costs as
    /// much as the shorter, and the order in which edges are added hardly matters.
    pub fn leads_to(&self, earlier: Id, later: Id) -> bool {
        let forward = self.search(earlier, |edges| edges.successors.iter());
        let backward = self.search(later, |edges| edges.predecessors.iter().chain(&edges.awaited));
        let is_live = |id| self.get(id).is_some();
        is_live(earlier)
            && is_live(later)
            && forward.zip(backward).any(|(after, before)| after == later || before == earlier)
    }

    /// Whether the task, or one that it needs, is still a draft.
    pub fn needs_a_draft(&self, id: Id) -> bool {
        let is_draft = |id| self.get(id).is_some_and(|entry| entry.phase == Phase::Draft);
        self.search(id, |edges| edges.predecessors.iter()).any(is_draft)
    }

    /// `from`, and then the end of each edge that can be reached from it. A step follows one edge, however
    /// many a task has.
    fn search<'a, Next: Iterator<Item = &'a Id>>(
        &'a self,
        from: Id,
        next: impl Fn(&'a Edges) -> Next,
    ) -> impl Iterator<Item = Id> {
        let mut stack: Vec<Next> = Vec::new();
        let mut seen = HashSet::new();
        std::iter::successors(Some(from), move |id| {
            let edges = self.get(*id).and_then(|entry| entry.edges.as_deref());
            stack.extend(edges.filter(|_| seen.insert(*id)).map(&next));
            loop {
                match stack.last_mut()?.next() {
                    Some(id) => return Some(*id),
                    None => stack.pop(),
                };
            }
        })
    }
}

#[derive(Default)]
pub(crate) struct PoolState {
    pub name: String,
    /// How many tasks may run at once. There are more threads only while tasks wait.
    pub workers: usize,
    /// An entry may have gone stale, or have gained a predecessor since.
    pub ready: VecDeque<Id>,
    /// Submitted tasks that have not ended.
    pub outstanding: usize,
    /// Threads that run a task.
    pub running: usize,
    /// Threads whose task has given up its place, and those of them that want it back.
    pub suspended: usize,
    pub resuming: usize,
    /// Threads that are about to look at `ready` without being woken.
    pub searching: usize,
    /// Threads that sleep on `work`, and the wake-ups that they have yet to take.
    pub sleeping: usize,
    pub wakes: usize,
    /// Whether a thread sleeps until nothing is outstanding.
    pub watched: bool,
    pub closed: bool,
    pub work: Arc<Condvar>,
    pub thread_count: usize,
    pub threads: Vec<thread::JoinHandle<()>>,
}

impl PoolState {
    pub fn has_room(&self) -> bool {
        self.running + self.resuming < self.workers
    }

    /// Wakes a worker if there is work that none is on its way to. That one wakes the next in turn.
    pub fn wake(&mut self) {
        let unnoticed = self.searching + self.wakes == 0 && !self.ready.is_empty();
        if unnoticed && self.sleeping > 0 && self.has_room() {
            self.wakes += 1;
            self.work.notify_one();
        }
    }

    pub fn is_finished(&self) -> bool {
        self.closed && self.outstanding == 0
    }
}

#[derive(Default)]
pub(crate) struct State {
    pub tasks: Table,
    pub pools: Vec<PoolState>,
}

/// A task that will never run, in the hands of the thread that ends it.
pub(crate) struct Doomed {
    pub id: Id,
    pub body: Arc<dyn Body>,
    pub error: Error,
}

impl State {
    /// Queues a task if nothing holds it back.
    pub fn offer(&mut self, id: Id) {
        if let Some(entry) = self.tasks.get(id).filter(|entry| entry.is_ready()) {
            let pool = &mut self.pools[entry.pool as usize];
            pool.ready.push_back(id);
            pool.wake();
        }
    }

    /// Takes a task to run it, if it is ready.
    pub fn claim(&mut self, id: Id) -> Option<Arc<dyn Body>> {
        let entry = self.tasks.get_mut(id).filter(|entry| entry.is_ready())?;
        entry.phase = Phase::Running;
        entry.body.take()
    }

    /// Takes the oldest ready task of a pool that has room for it.
    pub fn claim_next(&mut self, pool: usize) -> Option<(Id, Arc<dyn Body>)> {
        while self.pools[pool].has_room() {
            let id = self.pools[pool].ready.pop_front()?;
            if let Some(body) = self.claim(id) {
                self.pools[pool].running += 1;
                self.pools[pool].wake();
                return Some((id, body));
            }
        }
        None
    }

    /// Takes a task to end it with `error`, if it has not started.
    pub fn doom(&mut self, id: Id, error: Error) -> Option<Doomed> {
        let entry = self.tasks.get_mut(id)?;
        let body = entry.body.take()?;
        entry.phase = Phase::Doomed;
        Some(Doomed { id, body, error })
    }
}
