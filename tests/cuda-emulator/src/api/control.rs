//! The controls for tests, which a real driver does not have.

use std::cell::RefCell;
use std::ffi::{CString, c_char};

use super::pointers::Text;
use crate::driver::{Failure, lock};
use crate::fault;
use crate::status::Status;

/// Answers in JSON, which lasts until the thread asks again. Null for an unknown topic.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudaEmulatorReport(topic: Text) -> *const c_char {
    thread_local!(static ANSWER: RefCell<CString> = RefCell::default());
    let mut driver = lock();
    let json = match topic.get() {
        Ok("live") => serde_json::to_vec(&driver.live()),
        Ok("calls") => serde_json::to_vec(&driver.calls),
        Ok("counts") => serde_json::to_vec(&driver.counts.take().unwrap_or_default()),
        Ok("graph") => serde_json::to_vec(&driver.last_graph),
        Ok("failed") => serde_json::to_vec(&driver.failed_call),
        Ok("faults") => serde_json::to_vec(&fault::take()),
        _ => return std::ptr::null(),
    };
    ANSWER.set(CString::new(json.expect("plain data")).expect("JSON has no NUL"));
    ANSWER.with_borrow(|answer| answer.as_ptr())
}

/// Plans one failure, in place of any earlier plan. An `nth` of 0 plans none.
#[unsafe(no_mangle)]
unsafe extern "C" fn cudaEmulatorFail(function: Text, nth: u64, code: u32) {
    let function = function.get().unwrap_or("").trim_end_matches("_v2").to_owned();
    let mut driver = lock();
    driver.failure =
        (nth > 0).then_some(Failure { function, remaining: nth, status: Status(code) });
    if nth > 0 {
        driver.failed_call = None;
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudaEmulatorSetSeed(seed: u64) {
    lock().random.seed(seed);
}

/// Counts what each kernel does, until the report `counts` is taken.
#[unsafe(no_mangle)]
extern "C" fn cudaEmulatorCount() {
    lock().counts = Some(Vec::new());
}
