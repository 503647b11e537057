//! Pools the bins of boxes. Each bin pays for its own samples.
//!
//! The channels of a pixel are adjacent, and share every position and weight. On a device, neighbouring threads
//! take the channels of one bin, so they make the same number of trips. The host has them in its vectors.

use std::slice;

use num_traits::Float;
use streamloom_device_api::{DeviceInfo, Dialect, HostBuffer, HostKernel};
use streamloom_graph::{BinaryOp, DType, Dim, Literal, Reduction, Regions, UnaryOp};

use super::{device_launch, host_launch, per_item};
use crate::host::vectorized;
use crate::ir::{ArrayId, Builder, Type, Val};
use crate::template::Generated;
use crate::{Resized, Result, Use};

const IMAGES: usize = 0;
const OWNERS: usize = 1;
const DOWN: usize = 2;
const ACROSS: usize = 3;
const OUTPUT: usize = 4;

#[derive(Debug)]
pub(super) struct RegionPooler {
    regions: Regions,
    dtype: DType,
    /// The host has none.
    kernel: Option<Box<Generated>>,
}

#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub boxes: usize,
    pub rows: usize,
    pub columns: usize,
}

impl RegionPooler {
    pub fn new(regions: Regions, dtype: DType, device: &DeviceInfo) -> Result<Self> {
        let kernel = match device.dialect {
            Dialect::Host => None,
            _ => Some(generate(regions, dtype, device)?.into()),
        };
        Ok(Self { regions, dtype, kernel })
    }

    pub fn resize(&self, sizes: Sizes, device: &DeviceInfo) -> Result<Resized> {
        let Sizes { height, width, channels, boxes, rows, columns } = sizes;
        let total = boxes * rows * columns * channels;
        // A guess, since the samples depend on the data: four of them, with four pixels each.
        let bytes = 16 * total * self.dtype.size();
        let uses = |output| {
            Vec::from_iter(
                [IMAGES, OWNERS, DOWN, ACROSS].map(Use::reading).into_iter().chain([output]),
            )
        };
        let kernel = match &self.kernel {
            _ if total == 0 => return Ok(Resized::default()),
            Some(kernel) => kernel,
            None => {
                let function = HostRegions { regions: self.regions, dtype: self.dtype, sizes };
                let uses = uses(Use::writing(OUTPUT));
                return Ok(host_launch("regions", function, boxes * rows, uses, bytes));
            }
        };
        let most_down = self.regions.most_samples(height);
        let most_across = self.regions.most_samples(width);
        // Where a driver limits a thread's trips, each launch takes some of a bin's lines of samples.
        let within = |limit| (limit as usize - 2) / (most_across + 2);
        let lines = device.limits.max_loop_trips.map_or(most_down, within).clamp(1, most_down);
        let launch = |done| {
            let output = Use { reads: done > 0, ..Use::writing(OUTPUT) };
            let sizes = [total, height, width, channels, rows, columns, done, lines, most_across];
            device_launch(kernel, &sizes, uses(output), bytes, device)
        };
        let launches = (0..most_down).step_by(lines).map(launch).collect::<Result<_>>()?;
        Ok(Resized { scratch: Vec::new(), launches })
    }
}

/// A bin along one axis, in a kernel.
struct DeviceBin<'b> {
    b: &'b Builder,
    numbers: [Val<'b>; Regions::NUMBERS],
    size: Val<'b>,
    is_bilinear: bool,
}

impl<'b> DeviceBin<'b> {
    /// Whether the bin reads no more than `read` samples.
    fn is_done(&self, read: Val<'b>) -> Val<'b> {
        let [.., count] = self.numbers;
        read.cast(count.ty()).less(count).unary(UnaryOp::Not)
    }

    /// As [`HostBin::taps`].
    fn taps(&self, read: Val<'b>) -> Vec<(Val<'b>, Val<'b>)> {
        let [origin, extent, samples, first, _] = self.numbers;
        let real = origin.ty();
        let number = |value: f64| self.b.literal(Literal::float(value), real);
        let at = origin + (first + read.cast(real) + number(0.5)) * extent / samples;
        let last = self.size - 1;
        let inside = at.max(number(0.0)).min(last.cast(real));
        let whole = inside.unary(UnaryOp::Floor);
        let low = whole.cast(Type::U32).min(last);
        if !self.is_bilinear {
            return vec![(low, number(1.0))];
        }
        let counts = number(-1.0)
            .binary(BinaryOp::LessOrEqual, at)
            .binary(BinaryOp::And, at.binary(BinaryOp::LessOrEqual, self.size.cast(real)));
        let fraction = inside - whole;
        let weighted = |index, weight| (index, counts.select(weight, number(0.0)));
        vec![weighted(low, number(1.0) - fraction), weighted((low + 1).min(last), fraction)]
    }
}

/// A thread for each element of the output. It reads `lines` lines of samples, after the first `done`.
fn generate(regions: Regions, dtype: DType, device: &DeviceInfo) -> Result<Generated> {
    let [total, height, width, channels, rows, columns, done, lines, most_across] =
        std::array::from_fn(Dim::parameter);
    let b = &Builder::new([dtype, DType::I32, dtype, dtype, dtype]);
    let load = |operand, at, when| b.load(ArrayId(operand), at, 1, when)[0];
    per_item(b, "regions", &total, device, |thread| {
        let bin = thread / &channels;
        let line = bin / &columns;
        let own_box = line / &rows;
        let along = |operand, bin, size| {
            let number =
                |at| load(operand, bin * b.index(Regions::NUMBERS as u32) + at as u32, None);
            let numbers = std::array::from_fn(number);
            DeviceBin { b, numbers, size: b.size(size), is_bilinear: regions.is_bilinear }
        };
        let down = along(DOWN, line, &height);
        let across = along(ACROSS, own_box * &columns + bin % &columns, &width);
        let image = load(OWNERS, own_box, None).cast(Type::U32);

        let zero = b.zero(dtype.into());
        let result = b.var(b.literal(regions.reduction.identity(dtype), dtype.into()));
        b.when(Some(b.index(0).less(&done)), || result.set(load(OUTPUT, thread, None)));
        b.repeat(b.index(0), &lines, 1, |step| {
            b.leave_if(down.is_done(step + &done));
            let taps_down = down.taps(step + &done);
            b.repeat(b.index(0), &most_across, 1, |step| {
                b.leave_if(across.is_done(step));
                let taps_across = across.taps(step);
                for &(y, weight_down) in &taps_down {
                    for &(x, weight_across) in &taps_across {
                        let pixel = (image * &height + y) * &width + x;
                        let value = load(IMAGES, pixel * &channels + thread % &channels, None);
                        let weight = weight_down * weight_across;
                        let term = weight.equal(zero).select(zero, value * weight);
                        result.set(result.get().binary(regions.reduction.operator(), term));
                    }
                }
            });
        });
        b.store(ArrayId(OUTPUT), thread, &[result.get()]);
    })
}

/// A bin along one axis, on the host.
struct HostBin<T> {
    numbers: [T; Regions::NUMBERS],
    size: usize,
    regions: Regions,
}

impl<T: Float> HostBin<T> {
    /// Each pixel that a sample takes, with its weight.
    fn taps(&self) -> impl Iterator<Item = (usize, T)> {
        let [origin, extent, samples, first, count] = self.numbers;
        let real = |value: usize| T::from(value).expect("every size is near a float");
        let half = real(2).recip();
        let last = self.size - 1;
        let count = count.to_usize().unwrap_or(0).min(self.regions.most_samples(self.size));
        (0..count).flat_map(move |read| {
            let at = origin + (first + real(read) + half) * extent / samples;
            let inside = at.max(T::zero()).min(real(last));
            let low = inside.to_usize().unwrap_or(0).min(last);
            let fraction = inside - real(low);
            let counts = -T::one() <= at && at <= real(self.size);
            let weighted = |index, weight| Some((index, if counts { weight } else { T::zero() }));
            let taps = match self.regions.is_bilinear {
                true => [weighted(low, T::one() - fraction), weighted(last.min(low + 1), fraction)],
                false => [Some((low, T::one())), None],
            };
            taps.into_iter().flatten()
        })
    }
}

/// Does one line of a box's bins in each block.
struct HostRegions {
    regions: Regions,
    dtype: DType,
    sizes: Sizes,
}

impl HostKernel for HostRegions {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        // SAFETY: the caller's promise, and that is the operands' type.
        unsafe {
            match self.dtype {
                DType::F64 => self.pool_line::<f64>(block[0] as usize, buffers),
                _ => self.pool_line::<f32>(block[0] as usize, buffers),
            }
        }
    }
}

impl HostRegions {
    /// # Safety
    ///
    /// As for `HostKernel::run`, and the floats are of type `T`.
    unsafe fn pool_line<T: Float>(&self, line: usize, buffers: &[HostBuffer]) {
        let Sizes { height, width, channels, rows, columns, .. } = self.sizes;
        let own_box = line / rows;
        let image_len = height * width * channels;
        let line_len = columns * channels;
        // SAFETY: the buffers are the operands in order, each owner is an image, and no other block has this line.
        let (image, output) = unsafe {
            let owner = buffers[OWNERS].ptr.cast::<u32>().add(own_box).read() as usize;
            let image = buffers[IMAGES].ptr.cast::<T>().add(owner * image_len);
            let output = buffers[OUTPUT].ptr.cast::<T>().add(line * line_len);
            (slice::from_raw_parts(image, image_len), slice::from_raw_parts_mut(output, line_len))
        };
        let bin = |operand: usize, at: usize, size| {
            // SAFETY: that operand has the numbers of each of its bins.
            let numbers =
                unsafe { buffers[operand].ptr.cast::<[T; Regions::NUMBERS]>().add(at).read() };
            HostBin { numbers, size, regions: self.regions }
        };
        let down = bin(DOWN, line, height);
        let is_sum = self.regions.reduction == Reduction::Sum;
        output.fill(if is_sum { T::zero() } else { T::neg_infinity() });
        vectorized(
            #[inline(always)]
            || {
                for (column, results) in output.chunks_exact_mut(channels).enumerate() {
                    let across = bin(ACROSS, own_box * columns + column, width);
                    for (y, weight_down) in down.taps() {
                        for (x, weight_across) in across.taps() {
                            let pixel = &image[(y * width + x) * channels..][..channels];
                            join(results, pixel, weight_down * weight_across, is_sum);
                        }
                    }
                }
            },
        );
    }
}

/// A weight of 0 gives a term of 0, even for a pixel that is not finite.
#[inline(always)]
fn join<T: Float>(results: &mut [T], pixel: &[T], weight: T, is_sum: bool) {
    let greater = |a: T, b: T| if a > b || a.is_nan() { a } else { b };
    let pairs = results.iter_mut().zip(pixel);
    match (is_sum, weight.is_zero()) {
        (true, true) => {}
        (true, false) => pairs.for_each(|(result, value)| *result = *result + *value * weight),
        (false, true) => pairs.for_each(|(result, _)| *result = greater(*result, weight)),
        (false, false) => {
            pairs.for_each(|(result, value)| *result = greater(*result, *value * weight))
        }
    }
}
