//! How far each size may grow within one plan, and the bytes that are set aside for that.

use streamloom_graph::{Bindings, Dim, Symbol};

use crate::Result;
use crate::fuse::{Buffer, FusedGraph};
use crate::lengths::byte_len;

/// The ways to round a size up, from the one that needs the fewest plans to the one that wastes least.
const ROUNDINGS: [fn(u64) -> u64; 3] = [
    |size| size.next_power_of_two().max(64),
    u64::next_power_of_two,
    |size| size.next_multiple_of(size.next_power_of_two().div_ceil(8)),
];

/// Rounding may make the buffers this many times as large, or any amount while none passes this size.
const MOST_GROWTH: u64 = 2;
const SMALL_BYTES: u64 = 4 << 20;

/// Streams are chosen for the sizes at which a plan is made, so it serves none that is less than its
/// greatest by more than this factor.
const SPAN: i64 = 16;

/// The sizes that a [`RangePlan`](crate::RangePlan) has room for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Room {
    /// The greatest value of each symbol that varies, and the one value of any other.
    top: Bindings,
    varying: Vec<Symbol>,
}

impl Room {
    /// Room for `bindings`, and for the `varying` symbols to grow.
    pub(crate) fn new(graph: &FusedGraph, bindings: &Bindings, varying: &[Symbol]) -> Self {
        let rounded = |round: fn(u64) -> u64| {
            let mut top = bindings.clone();
            for symbol in varying {
                // Sizes of 0 and 1 take other launches than the rest, so they get no room.
                if let Some(size @ 2..=0x4000_0000) = bindings.get(symbol) {
                    // Sizes that move together, as a cache's and its mask's do, should cross a
                    // boundary together, and so need one new plan and not two.
                    let others = varying.iter().filter_map(|other| bindings.get(other));
                    let leader = others.filter(|other| *other <= size + 1).fold(size, i64::max);
                    // A value that the symbol cannot have leaves it as it is.
                    _ = top.set(symbol, round(leader as u64) as i64);
                }
            }
            Self { top, varying: varying.to_vec() }
        };
        let [coarse @ .., finest] = ROUNDINGS;
        let modest = coarse.into_iter().map(rounded).find(|room| room.is_modest(graph, bindings));
        modest.unwrap_or_else(|| rounded(finest))
    }

    fn is_modest(&self, graph: &FusedGraph, bindings: &Bindings) -> bool {
        let sizes = Sizes { bindings, room: Some(self) };
        let mut needed = 0;
        let mut reserved = 0;
        let mut largest = 0;
        for buffer in graph.buffers.iter().filter(|buffer| self.moves(&buffer.len)) {
            // A size that has no value is an error of the plan's to report.
            let bytes = sizes.reserved_for(buffer).unwrap_or(0);
            needed += buffer.bytes(bindings).unwrap_or(0);
            reserved += bytes;
            largest = largest.max(bytes);
        }
        largest <= SMALL_BYTES || reserved <= MOST_GROWTH * needed
    }

    /// Whether it is meant for `bindings`. Only sizing the kernels tells whether they fit.
    pub(crate) fn spans(&self, bindings: &Bindings) -> bool {
        self.varying.iter().all(|symbol| match (bindings.get(symbol), self.top.get(symbol)) {
            (Some(size), Some(top @ 2..)) => (top / SPAN..=top).contains(&size),
            (size, top) => size == top || size < Some(0),
        })
    }

    /// Whether `dim` depends on a symbol that has room for more than one value.
    pub(crate) fn lets_change(&self, dim: &Dim) -> bool {
        let mut changes = false;
        dim.for_each_symbol(&mut |symbol| {
            changes |= self.varying.contains(symbol) && self.top.get(symbol) >= Some(2);
        });
        changes
    }

    /// Whether `dim` depends on a symbol that varies.
    pub(crate) fn moves(&self, dim: &Dim) -> bool {
        let mut moves = false;
        dim.for_each_symbol(&mut |symbol| moves |= self.varying.contains(symbol));
        moves
    }
}

/// The sizes that a plan is made at, and any room that it leaves above them.
#[derive(Clone, Copy)]
pub(crate) struct Sizes<'a> {
    pub bindings: &'a Bindings,
    pub room: Option<&'a Room>,
}

impl Sizes<'_> {
    /// The bytes to set aside for `len` elements of `size` bytes each, which belong to `name`.
    pub fn reserved(self, name: &str, len: &Dim, size: usize) -> Result<u64> {
        let needed = byte_len(name, len, size, self.bindings)?;
        // Nothing writes what is empty now, so it gets no room. And since each symbol is rounded by
        // itself, a difference of two may be smaller at the top, or even negative.
        let room = self.room.filter(|_| needed > 0);
        let at_top = room.and_then(|room| byte_len(name, len, size, &room.top).ok());
        Ok(at_top.map_or(needed, |bytes| bytes.max(needed)))
    }

    pub fn reserved_for(self, buffer: &Buffer) -> Result<u64> {
        self.reserved(&buffer.name, &buffer.len, buffer.dtype.size())
    }
}
