//! What the iterations that are not yet delivered have done to the variables.

use crate::engine::{AnyEngine, Backup};

/// The oldest first.
#[derive(Default)]
pub(super) struct Changes(Vec<Change>);

struct Change {
    iteration: u64,
    engine: usize,
    backup: Backup,
}

impl Changes {
    pub fn add(&mut self, iteration: u64, engine: usize, backups: Vec<Backup>) {
        self.0.extend(backups.into_iter().map(|backup| Change { iteration, engine, backup }));
    }

    /// Lets the changes of an iteration stand. Its work is over.
    pub fn commit(&mut self, iteration: u64) {
        self.0.retain(|change| change.iteration != iteration);
    }

    /// Undoes all the others. Their work is over.
    pub fn roll_back(&mut self, engines: &[Box<dyn AnyEngine>]) {
        for (position, engine) in engines.iter().enumerate() {
            let own = self.0.extract_if(.., |change| change.engine == position);
            engine.roll_back(own.map(|change| change.backup).collect());
        }
    }
}
