//! A bounded queue of requests in front of a session, with deadlines, cancelling and batching.
//!
//! ```
//! use streamloom::queue::{Request, Stop};
//! # use streamloom::{DType, Session, Tensor, graph::Builder};
//! # let mut g = Builder::new();
//! # let x = g.input("x", DType::F32, [0; 0])?;
//! # let y = g.map([x], |[x]| x * 2.0)?;
//! # g.output("doubled", y)?;
//! # let session = Session::builder().build(g.finish())?;
//!
//! let queue = session.queue().capacity(64).start()?;
//! let ticket = queue.enqueue(Request::new([("x", Tensor::scalar(4.0f32))]))?;
//! assert_eq!(ticket.wait()?["doubled"], Tensor::scalar(8.0f32));
//! queue.stop(Stop::Drain);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use streamloom_executor::queue::{
    Answer, Bound, Error, Queue, QueueBuilder, Request, Stats, Stop, Ticket,
};

impl crate::Session {
    /// Sets up a [request queue](crate::queue) on this session, which can still be run directly.
    pub fn queue(&self) -> QueueBuilder {
        QueueBuilder::new(self.0.clone())
    }
}
