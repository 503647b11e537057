//! The choices that tuning may make for a kernel in place of its templates' own.

use std::collections::BTreeMap;

/// The value taken for each of some choices, by name. A value that is not on offer is passed over.
pub type Picks = BTreeMap<String, u32>;

/// A choice that a kernel has at some shape. Every value gives a right result, though sums may be
/// taken in another order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// What is chosen, such as `tile`.
    pub name: &'static str,
    /// The values other than the one that was taken.
    pub others: Vec<u32>,
}
