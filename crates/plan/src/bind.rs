//! Gives a kernel's launches their sizes, their buffers, and the bytes that they declare.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use streamloom_device_api::{Access, AccessKind, ByteRange, Region};
use streamloom_graph::{Bindings, Dim, Initial};
use streamloom_kernel::{Lowering, Resized, Use};

use crate::error::at_node;
use crate::fuse::{BufferId, FusedKernel, Part};
use crate::lengths::binding_len;
use crate::prepared::{PreparedGraph, PreparedKernel};
use crate::room::Sizes;
use crate::{Error, Result, Winners};

/// A part with more runs than this is declared as the whole range that it spans. That only adds
/// ordering, and keeps planning and verifying quick.
const MAX_RUNS: u64 = 256;

/// Sizes kernels for one shape. Equal ones, such as those of repeated layers, are sized once.
pub(crate) struct Resizer<'a> {
    prepared: &'a PreparedGraph,
    bindings: &'a Bindings,
    winners: &'a Winners,
    known: HashMap<(*const Lowering, Vec<u64>), Rc<Resized>>,
}

impl<'a> Resizer<'a> {
    pub fn new(prepared: &'a PreparedGraph, bindings: &'a Bindings, winners: &'a Winners) -> Self {
        Self { prepared, bindings, winners, known: HashMap::new() }
    }

    /// The launches of the kernel at this position.
    pub fn resize(&mut self, index: usize) -> Result<Rc<Resized>> {
        let Self { prepared, bindings, winners, known } = self;
        let kernel = &prepared.graph.kernels[index];
        let bytes = kernel.operands.iter().map(|it| prepared.graph.buffers[*it].bytes(bindings));
        let bytes: Vec<u64> = bytes.collect::<Result<_>>()?;
        let code = &prepared.kernels[index];
        let resize = |bytes: &[u64]| {
            let resized = code.resize(&prepared.device, bindings, bytes, winners);
            resized.map(Rc::new).map_err(at_node(&kernel.label))
        };
        let PreparedKernel::Generated(lowering) = code else { return resize(&bytes) };
        let key = (Arc::as_ptr(lowering), bytes);
        if let Some(resized) = known.get(&key) {
            return Ok(resized.clone());
        }
        let resized = resize(&key.1)?;
        known.insert(key, resized.clone());
        Ok(resized)
    }
}

/// The buffers that must hold zeros when a kernel starts.
pub(crate) fn cleared_buffers(kernel: &FusedKernel) -> impl Iterator<Item = BufferId> {
    let operands = kernel.operands.iter().enumerate();
    operands.filter(|(at, _)| kernel.initial(*at) == Some(Initial::Zero)).map(|(_, buffer)| *buffer)
}

/// Binds launches to buffers that have been placed.
pub(crate) struct Binder<'a> {
    pub prepared: &'a PreparedGraph,
    pub sizes: Sizes<'a>,
    /// Where each buffer starts.
    pub places: &'a [Option<ByteRange>],
}

impl Binder<'_> {
    /// All the bytes of a buffer.
    pub fn whole(&self, buffer: BufferId) -> Result<ByteRange> {
        let found = &self.prepared.graph.buffers[buffer];
        let unplaced = || Error::Unsupported(format!("the plan has no room for `{}`", found.name));
        let start = self.places[buffer].ok_or_else(unplaced)?;
        Ok(ByteRange { len: self.sizes.reserved_for(found)?, ..start })
    }

    /// The buffer arguments of a launch that has these `uses`, and all the bytes that it touches.
    pub fn launch(
        &self,
        kernel: &FusedKernel,
        scratch: &[ByteRange],
        uses: &[Use],
    ) -> Result<(Vec<ByteRange>, Vec<Access>)> {
        let mut buffers = Vec::with_capacity(uses.len());
        let mut accesses = Vec::new();
        for it in uses {
            let (range, touched) = self.bind(kernel, scratch, *it)?;
            buffers.push(range);
            accesses.extend(touched);
        }
        Ok((buffers, accesses))
    }

    /// A buffer as a kernel is handed it.
    fn place(&self, buffer: BufferId) -> Result<ByteRange> {
        if let Some(place) = self.prepared.constants[buffer] {
            return Ok(place);
        }
        let whole = self.whole(buffer)?;
        Ok(ByteRange { len: binding_len(whole.len), ..whole })
    }

    /// The bytes of a part of a buffer, unless there are none.
    fn region(&self, buffer: BufferId, part: &Part) -> Result<Option<Region>> {
        let place = self.place(buffer)?;
        let found = &self.prepared.graph.buffers[buffer];
        let size = found.dtype.size() as u64;
        let value = |dim: &Dim| dim.eval(self.sizes.bindings).map(|value| value as u64);
        let count = value(&part.count)?;
        let len = value(&part.len)? * size;
        if count == 0 || len == 0 {
            return Ok(None);
        }
        // Over a range of sizes a part may be anywhere in its buffer.
        let dims = [&found.len, &part.offset, &part.len, &part.count, &part.stride];
        if self.sizes.room.is_some_and(|room| dims.into_iter().any(|dim| room.moves(dim))) {
            return Ok(Some(self.whole(buffer)?.into()));
        }
        let offset = place.offset + value(&part.offset)? * size;
        let stride = value(&part.stride)? * size;
        Ok(Some(match count == 1 || count > MAX_RUNS || len == stride {
            true => ByteRange { offset, len: (count - 1) * stride + len, ..place }.into(),
            false => Region { first: ByteRange { offset, len, ..place }, count, stride },
        }))
    }

    /// The range that a launch binds for one operand, and the bytes of it that it touches.
    fn bind(
        &self,
        kernel: &FusedKernel,
        scratch: &[ByteRange],
        it: Use,
    ) -> Result<(ByteRange, Vec<Access>)> {
        let updates = if it.atomic { AccessKind::Atomic } else { AccessKind::Write };
        let buffer = kernel.operands.get(it.operand).copied();
        // A launch may read what an earlier one of its kernel has stored.
        let is_input = kernel.reads.iter().any(|(of, _)| Some(*of) == buffer);
        let kinds = [
            (it.reads, AccessKind::Read, if is_input { &kernel.reads } else { &kernel.writes }),
            (it.writes || it.atomic, updates, &kernel.writes),
        ];
        let mut range = buffer
            .map_or_else(|| Ok(scratch[it.operand - kernel.operands.len()]), |it| self.place(it))?;
        let mut accesses = Vec::new();
        for (_, kind, parts) in kinds.into_iter().filter(|(applies, ..)| *applies) {
            let Some(buffer) = buffer else {
                accesses.push(Access { kind, region: range.into() });
                continue;
            };
            for (_, part) in parts.iter().filter(|(of, _)| *of == buffer) {
                accesses.extend(self.region(buffer, part)?.map(|region| Access { kind, region }));
            }
        }
        // What a launch both writes and reads in a buffer that starts undefined, it has written itself.
        if it.writes && (buffer.is_none() || kernel.initial(it.operand) == Some(Initial::Undefined))
        {
            accesses.retain(|access| access.kind != AccessKind::Read);
        }
        if let Some([start, len]) = it.page {
            range = ByteRange {
                offset: range.offset + start,
                len: len.min(range.len - start),
                ..range
            };
            accesses.retain_mut(|Access { region, .. }| {
                let end =
                    region.first.offset + (region.count - 1) * region.stride + region.first.len;
                let offset = region.first.offset.max(range.offset);
                let end = end.min(range.offset + range.len);
                *region = ByteRange { offset, len: end.saturating_sub(offset), ..range }.into();
                offset < end
            });
        }
        match self.prepared.device.limits.max_binding {
            limit if range.len <= limit => Ok((range, accesses)),
            limit => Err(Error::Unsupported(format!(
                "cannot run node `{}`: it needs a buffer of {} bytes, and this device binds at most {limit} at once",
                kernel.label, range.len
            ))),
        }
    }
}
