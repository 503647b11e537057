//! Host work with dependencies, on named pools.
//!
//! ```
//! use streamloom::tasks::Manager;
//!
//! let pools = Manager::new(1, 1, 2)?;
//! let six = pools.record().spawn(|| 6);
//! let input = six.clone();
//! let product = pools.run().draft(move || input.result().map(|six| six * 7));
//! product.after(&six)?;
//! assert_eq!(product.submit().result()??, 42);
//! # Ok::<(), streamloom::tasks::Error>(())
//! ```

pub use streamloom_tasks::{
    Draft, Error, Manager, Node, Pool, Result, Scheduler, Task, TaskGraph, aside,
};
