//! Host task pools with dependencies.
//!
//! Nothing here knows of graphs of kernels or of devices. A task runs once, in its own pool, when its
//! predecessors are done, in whichever pools they ran.
//!
//! ```
//! use streamloom_tasks::Manager;
//!
//! let pools = Manager::new(1, 1, 2)?;
//! let six = pools.record().spawn(|| 6);
//! let input = six.clone();
//! let product = pools.run().draft(move || input.result().map(|six| six * 7));
//! product.after(&six)?;
//! assert_eq!(product.submit().result()??, 42);
//! # Ok::<(), streamloom_tasks::Error>(())
//! ```

mod body;
mod error;
mod graph;
mod pool;
mod shared;
mod state;
mod sync;
mod task;

pub use error::{Error, Result};
pub use graph::{Node, TaskGraph};
pub use pool::{Manager, Pool, Scheduler};
pub use shared::{aside, in_place};
pub use task::{Draft, Task};
