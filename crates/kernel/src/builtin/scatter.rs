//! Writing rows at indices, in place.
//!
//! Updates of one row must apply in order, or the result would change from run to run. On a device
//! they are visited sorted by row, and one thread does all that a row's element gets.

use streamloom_device_api::{DeviceInfo, Dialect, HostBuffer, HostKernel};
use streamloom_graph::{BinaryOp, DType, Dim, Reduction, UnaryOp};

use super::{Join, device_launch, host_join, host_launch, per_item};
use crate::ir::{ArrayId, Builder, Type, Val};
use crate::template::Generated;
use crate::{Resized, Result, Use};

const ROWS: usize = 1;
const ORDER: usize = 2;
const UPDATES: usize = 3;
const DATA: usize = 4;

#[derive(Debug)]
pub(super) struct Scatterer {
    size: usize,
    code: Code,
}

#[derive(Debug)]
enum Code {
    Host(Option<Join>),
    Device(Generated),
}

impl Scatterer {
    pub fn new(reduction: Option<Reduction>, dtype: DType, device: &DeviceInfo) -> Result<Self> {
        let code = match device.dialect {
            Dialect::Host => Code::Host(reduction.map(|it| host_join(it, dtype)).transpose()?),
            _ => Code::Device(generate(reduction, dtype, device)?),
        };
        Ok(Self { size: dtype.size(), code })
    }

    pub fn resize(&self, count: usize, width: usize, device: &DeviceInfo) -> Result<Resized> {
        let size = self.size;
        let bytes = 2 * count * width * self.size;
        let uses = vec![
            Use { reads: true, ..Use::writing(DATA) },
            Use::reading(ROWS),
            Use::reading(UPDATES),
        ];
        Ok(match &self.code {
            _ if bytes == 0 => Resized::default(),
            &Code::Host(join) => {
                host_launch("scatter", HostScatter { join, size, count, width }, 1, uses, bytes)
            }
            Code::Device(generated) => {
                let uses = [uses, vec![Use::reading(ORDER)]].concat();
                let launch = device_launch(generated, &[count, width], uses, bytes, device)?;
                Resized { scratch: Vec::new(), launches: vec![launch] }
            }
        })
    }
}

fn generate(reduction: Option<Reduction>, dtype: DType, device: &DeviceInfo) -> Result<Generated> {
    let [count, width] = std::array::from_fn(Dim::parameter);
    let b = &Builder::new([dtype, DType::I32, dtype, DType::I32]);
    let [data, rows, updates, order] = std::array::from_fn(ArrayId);
    per_item(b, "scatter", &(&count * &width), device, |thread| {
        let place = thread / &width;
        let column = thread % &width;
        let index = |array, at| b.load(array, at, 1, None)[0].cast(Type::U32);
        let update = |place| b.load(updates, index(order, place) * &width + column, 1, None)[0];
        let row = index(rows, index(order, place));
        // The place before the first wraps, and so fails the same test as the one after the last.
        let is_another = |place| {
            let exists = Val::less(place, &count);
            let same = index(rows, index(order, exists.select(place, b.index(0)))).equal(row);
            exists.binary(BinaryOp::And, same).unary(UnaryOp::Not)
        };
        let address = row * &width + column;
        let Some(reduction) = reduction else {
            return b
                .when(Some(is_another(place + 1)), || b.store(data, address, &[update(place)]));
        };
        b.when(Some(is_another(place - 1)), || {
            let total = b.var(b.load(data, address, 1, None)[0]);
            b.repeat(place, &count, 1, |next| {
                b.leave_if(is_another(next));
                total.set(total.get().binary(reduction.operator(), update(next)));
            });
            b.store(data, address, &[total.get()]);
        });
    })
}

struct HostScatter {
    join: Option<Join>,
    size: usize,
    count: usize,
    width: usize,
}

impl HostKernel for HostScatter {
    unsafe fn run(&self, _: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let [data, rows, updates] = std::array::from_fn(|at| buffers[at].ptr);
        let pitch = self.width * self.size;
        for position in 0..self.count {
            // SAFETY: the buffers are the data, the rows, which the graph keeps in range, and the updates.
            unsafe {
                let row = rows.cast::<u32>().add(position).read() as usize;
                let to = data.add(row * pitch);
                let from = updates.add(position * pitch);
                match self.join {
                    Some(join) => join(to, to, from, self.width),
                    None => from.copy_to_nonoverlapping(to, pitch),
                }
            }
        }
    }
}
