//! Looking at plans, and verifying programs.
//!
//! A [`Plan`] is made for one device and one set of input shapes. The device need not be at hand:
//!
//! ```
//! use streamloom::graph::Builder;
//! use streamloom::{DType, DeviceInfo, Session};
//!
//! let mut g = Builder::new();
//! let n = g.symbol("n");
//! let x = g.input("x", DType::F32, [n])?;
//! let doubled = g.map([x], |[x]| x * 2.0)?;
//! let y = g.map([doubled], |[doubled]| doubled.exp())?;
//! g.output("y", y)?;
//!
//! let plan = Session::builder().plan_for(&DeviceInfo::h100(), g.finish(), [("x", [1024])])?;
//! assert_eq!(plan.summary().kernels, 1);
//! # Ok::<(), streamloom::Error>(())
//! ```
//!
//! Its [`Program`] has passed [`verify`], which also checks programs of your own. Here two streams write
//! the same bytes in no fixed order:
//!
//! ```
//! use streamloom::plan::Command::{FillZero, Record, Wait};
//! use streamloom::plan::{ByteRange, EventId, MemoryKind, Program, Slot, SlotId, Violation, verify};
//!
//! let (fork, join) = (EventId(0), EventId(1));
//! let fill = FillZero(ByteRange { slot: SlotId(0), offset: 0, len: 256 });
//! let mut program = Program::default();
//! program.slots.push(Slot { kind: MemoryKind::Device, bytes: 256, initialized: false });
//! program.events = 2;
//! program.streams.push(vec![Record(fork), fill.clone(), Wait(join)]);
//! program.streams.push(vec![Wait(fork), fill, Record(join)]);
//! assert!(matches!(verify(&program), Err(Violation::Race { .. })));
//!
//! program.streams[0].swap(1, 2);
//! assert_eq!(verify(&program), Ok(()));
//! ```

pub use streamloom_device_api::{
    Access, AccessKind, ByteRange, Code, Command, EventId, Kernel, KernelId, Launch, MemoryKind,
    Position, Program, Region, Slot, SlotId, StreamId, Work,
};
pub use streamloom_executor::SegmentPlan;
pub use streamloom_plan::{
    Culprit, Error, KernelInfo, MAX_STREAMS, Partition, Plan, Profile, Summary, Violation, verify,
};
