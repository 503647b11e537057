//! Running reductions.
//!
//! On a device a long line is cut into about as many stretches as each is long. One launch reduces
//! each stretch; in a second, each thread joins the totals before its own stretch, and walks that.

use streamloom_device_api::{DeviceInfo, Dialect, HostBuffer, HostKernel};
use streamloom_graph::{DType, Dim, Reduction};

use super::{Join, device_launch, host_join, host_launch, per_item};
use crate::ir::{ArrayId, Builder};
use crate::template::Generated;
use crate::{Resized, Result, Use};

const INPUT: usize = 0;
const OUTPUT: usize = 1;
const TOTALS: usize = 2;
/// A line up to this long is one stretch.
const SHORT: usize = 256;
/// The bytes that one block of the host takes, where lines are short.
const HOST_BLOCK: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Scanner {
    size: usize,
    code: Code,
}

#[derive(Debug)]
enum Code {
    Host(Join),
    /// One for each [`Pass`].
    Device(Box<[Generated; 3]>),
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Only,
    Totals,
    AfterTotals,
}

impl Scanner {
    pub fn new(reduction: Reduction, dtype: DType, device: &DeviceInfo) -> Result<Self> {
        let [only, totals, after] = match device.dialect {
            Dialect::Host => {
                let code = Code::Host(host_join(reduction, dtype)?);
                return Ok(Self { size: dtype.size(), code });
            }
            _ => [Pass::Only, Pass::Totals, Pass::AfterTotals]
                .map(|pass| generate(pass, reduction, dtype, device)),
        };
        Ok(Self { size: dtype.size(), code: Code::Device(Box::new([only?, totals?, after?])) })
    }

    pub fn resize(
        &self,
        [outer, items, inner]: [usize; 3],
        device: &DeviceInfo,
    ) -> Result<Resized> {
        let size = self.size;
        let bytes = outer * items * inner * self.size;
        let uses = vec![Use::reading(INPUT), Use::writing(OUTPUT)];
        let passes = match &self.code {
            _ if bytes == 0 => return Ok(Resized::default()),
            Code::Device(passes) => passes,
            &Code::Host(join) => {
                let per_block = HOST_BLOCK.div_ceil(bytes / outer);
                let function = HostScan { join, size, outer, items, inner, per_block };
                return Ok(host_launch("scan", function, outer.div_ceil(per_block), uses, bytes));
            }
        };
        let stretch = items.isqrt().max(SHORT).min(items);
        let stretches = items.div_ceil(stretch);
        let threads = outer * stretches * inner;
        let sizes = [threads, items, inner, stretch, stretches];
        let launch = |pass: Pass, uses| {
            device_launch(&passes[pass as usize], &sizes, uses, 2 * bytes, device)
        };
        if stretches == 1 {
            return Ok(Resized { scratch: Vec::new(), launches: vec![launch(Pass::Only, uses)?] });
        }
        let launches = vec![
            launch(Pass::Totals, vec![Use::reading(INPUT), Use::writing(TOTALS)])?,
            launch(Pass::AfterTotals, [uses, vec![Use::reading(TOTALS)]].concat())?,
        ];
        Ok(Resized { scratch: vec![(threads * size) as u64], launches })
    }
}

/// The threads, like the totals, are `[outer, stretches, inner]`.
fn generate(
    pass: Pass,
    reduction: Reduction,
    dtype: DType,
    device: &DeviceInfo,
) -> Result<Generated> {
    let [threads, items, inner, stretch, stretches] = std::array::from_fn(Dim::parameter);
    let b = &Builder::new(vec![dtype; 2 + usize::from(pass == Pass::AfterTotals)]);
    let input = ArrayId(0);
    let target = ArrayId(1);
    let totals = ArrayId(2);
    per_item(b, "scan", &threads, device, |thread| {
        let own = thread / &inner % &stretches;
        let outer = thread / &inner / &stretches;
        let total = b.var(b.literal(reduction.identity(dtype), dtype.into()));
        let join = |array, address| {
            total.set(total.get().binary(reduction.operator(), b.load(array, address, 1, None)[0]))
        };
        if pass == Pass::AfterTotals {
            b.repeat(b.index(0), &stretches, 1, |earlier| {
                b.leave_if(earlier.equal(own));
                join(totals, thread - (own - earlier) * &inner);
            });
        }
        b.repeat(b.index(0), &stretch, 1, |step| {
            let item = own * &stretch + step;
            b.leave_if(item.equal(&items));
            let address = (outer * &items + item) * &inner + thread % &inner;
            join(input, address);
            if pass != Pass::Totals {
                b.store(target, address, &[total.get()]);
            }
        });
        if pass == Pass::Totals {
            b.store(target, thread, &[total.get()]);
        }
    })
}

struct HostScan {
    join: Join,
    size: usize,
    outer: usize,
    items: usize,
    inner: usize,
    per_block: usize,
}

impl HostKernel for HostScan {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let first = block[0] as usize * self.per_block;
        let pitch = self.inner * self.size;
        for outer in first..self.outer.min(first + self.per_block) {
            // SAFETY: both buffers hold `[outer, items, inner]` elements, and no other block has these.
            unsafe {
                let [input, out] =
                    [INPUT, OUTPUT].map(|at| buffers[at].ptr.add(outer * self.items * pitch));
                input.copy_to_nonoverlapping(out, pitch);
                // Each element is joined with one that the same call has just written.
                (self.join)(out.add(pitch), out, input.add(pitch), (self.items - 1) * self.inner);
            }
        }
    }
}
