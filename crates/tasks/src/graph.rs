//! Tasks and edges that are kept, so that they can run again.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::body::Body;
use crate::error::{Error, Result};
use crate::pool::Pool;
use crate::shared::Shared;
use crate::state::{Id, Phase};
use crate::task::Task;

/// Tasks that can be run, reset and run again. Dropping it cancels those that were not started by
/// [`start`](Self::start).
#[derive(Default)]
pub struct TaskGraph {
    members: Vec<Member>,
    edges: Vec<(usize, usize)>,
    /// Tells this graph's nodes from another's.
    identity: Arc<()>,
}

/// A task whose result's type is erased.
struct AnyTask {
    id: Id,
    body: Arc<dyn Body>,
}

struct Member {
    shared: Arc<Shared>,
    current: AnyTask,
    /// Drafts the task of the next round.
    renew: Box<dyn Fn() -> AnyTask + Send + Sync>,
}

/// A member of a [`TaskGraph`]. A successor's closure can hold a clone, to read its result in each round.
pub struct Node<T> {
    graph: Arc<()>,
    index: usize,
    current: Arc<Mutex<Task<T>>>,
}

impl TaskGraph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a task that runs in `pool` once in each round.
    pub fn add<T: Send + 'static>(
        &mut self,
        pool: &Pool,
        work: impl Fn() -> T + Send + Sync + 'static,
    ) -> Node<T> {
        let pool = pool.clone();
        let work = Arc::new(work);
        let draft = move || {
            let work = work.clone();
            pool.draft(move || work()).0.take().expect("a draft holds its task")
        };
        let erase = |task: &Task<T>| AnyTask { id: task.id, body: task.body.clone() };
        let first = draft();
        let shared = first.shared.clone();
        let erased = erase(&first);
        let current = Arc::new(Mutex::new(first));
        let node = Node {
            graph: self.identity.clone(),
            index: self.members.len(),
            current: current.clone(),
        };
        let renew = Box::new(move || {
            let task = draft();
            let erased = erase(&task);
            let _previous = std::mem::replace(&mut *current.lock(), task);
            erased
        });
        self.members.push(Member { shared, current: erased, renew });
        node
    }

    /// Makes `later` follow `earlier`, in this round and all others. It is refused as [`Task::after`] is.
    pub fn edge<T, U>(&mut self, earlier: &Node<T>, later: &Node<U>) -> Result<()> {
        if ![&earlier.graph, &later.graph].iter().all(|graph| Arc::ptr_eq(graph, &self.identity)) {
            return Err(Error::Foreign);
        }
        later.task().after(&earlier.task())?;
        self.edges.push((earlier.index, later.index));
        Ok(())
    }

    /// Submits the tasks of this round that have not been submitted.
    pub fn start(&self) {
        self.members.iter().for_each(|it| it.shared.submit(it.shared.lock(), it.current.id));
    }

    /// [Starts](Self::start), waits for every task, and returns the error of the first added that failed.
    pub fn run(&self) -> Result<()> {
        self.start();
        self.wait()?;
        let mut statuses =
            self.members.iter().filter_map(|member| member.current.body.status().get());
        statuses.try_for_each(Clone::clone).map_err(|error| *error)
    }

    /// Begins a new round: cancels the tasks that have not started, waits for the others, and forgets all
    /// results.
    pub fn reset(&mut self) -> Result<()> {
        for Member { shared, current, .. } in &self.members {
            shared.cancel(shared.lock(), [current.id]);
        }
        self.wait()?;
        self.members.iter_mut().for_each(|member| member.current = (member.renew)());
        self.edges.iter().try_for_each(|(earlier, later)| {
            let [earlier, later] = [*earlier, *later].map(|index| &self.members[index]);
            let first = &earlier.current;
            let second = &later.current;
            later.shared.link(first.id, &*first.body, second.id, &*second.body)
        })
    }

    fn wait(&self) -> Result<()> {
        self.members.iter().try_for_each(|member| member.shared.wait(member.current.id))
    }
}

impl Drop for TaskGraph {
    fn drop(&mut self) {
        for Member { shared, current: AnyTask { id, .. }, .. } in &self.members {
            let state = shared.lock();
            if state.tasks.get(*id).is_some_and(|entry| entry.phase == Phase::Draft) {
                shared.cancel(state, [*id]);
            }
        }
    }
}

impl<T> Node<T> {
    /// Its task in the current round.
    pub fn task(&self) -> Task<T> {
        self.current.lock().clone()
    }

    /// The [result](Task::result) of that task.
    pub fn result(&self) -> Result<T>
    where
        T: Clone,
    {
        self.task().result()
    }
}

impl<T> Clone for Node<T> {
    fn clone(&self) -> Self {
        Self { graph: self.graph.clone(), index: self.index, current: self.current.clone() }
    }
}

impl<T> fmt::Debug for Node<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.index).finish()
    }
}

impl fmt::Debug for TaskGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskGraph")
            .field("tasks", &self.members.len())
            .field("edges", &self.edges.len())
            .finish()
    }
}
