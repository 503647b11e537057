//! A listener that writes down what it hears.

use std::collections::HashSet;
use std::sync::Mutex;

use streamloom::{Error, KernelEvent, Listener};

#[derive(Default)]
pub struct Log(Mutex<Vec<News>>);

enum News {
    RunStarted(u64),
    RunFinished(u64, Option<Error>),
    KernelStarted(KernelEvent),
    KernelFinished(KernelEvent, bool),
}

/// What was heard of one run.
#[derive(Debug, Default, PartialEq)]
pub struct Heard {
    pub error: Option<Error>,
    /// Each kernel as it ended, with whether it completed.
    pub kernels: Vec<(KernelEvent, bool)>,
}

impl Log {
    /// The runs since the last call, as they ended. Panics unless every start has exactly one end,
    /// and each run's kernels lie within it.
    pub fn take(&self) -> Vec<Heard> {
        let mut open = Vec::new();
        let mut kernels = HashSet::new();
        let mut runs = Vec::new();
        let find = |open: &[(u64, Heard)], run| open.iter().position(|it| it.0 == run);
        for news in std::mem::take(&mut *self.0.lock().unwrap()) {
            match news {
                News::RunStarted(run) => {
                    assert_eq!(find(&open, run), None, "run {run} started twice");
                    open.push((run, Heard::default()));
                }
                News::KernelStarted(kernel) => {
                    assert!(find(&open, kernel.run).is_some(), "{kernel:?} is outside its run");
                    assert!(kernels.insert(kernel), "a kernel started twice");
                }
                News::KernelFinished(kernel, completed) => {
                    assert!(kernels.remove(&kernel), "{kernel:?} ended without starting");
                    let at = find(&open, kernel.run).expect("a kernel outlasted its run");
                    open[at].1.kernels.push((kernel, completed));
                }
                News::RunFinished(run, error) => {
                    let at = find(&open, run).expect("a run ended without starting");
                    runs.push(Heard { error, ..open.remove(at).1 });
                }
            }
        }
        assert!(open.is_empty() && kernels.is_empty(), "no end to {open:?} or {kernels:?}");
        runs
    }

    fn note(&self, news: News) {
        self.0.lock().unwrap().push(news);
    }
}

impl Listener for Log {
    fn run_started(&self, run: u64) {
        self.note(News::RunStarted(run));
    }

    fn run_finished(&self, run: u64, error: Option<&Error>) {
        self.note(News::RunFinished(run, error.cloned()));
    }

    fn kernel_started(&self, kernel: &KernelEvent) {
        self.note(News::KernelStarted(kernel.clone()));
    }

    fn kernel_finished(&self, kernel: &KernelEvent, completed: bool) {
        self.note(News::KernelFinished(kernel.clone(), completed));
    }
}
