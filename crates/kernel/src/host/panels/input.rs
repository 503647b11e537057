//! The rows of a product's input, each as adjacent elements. A convolution's row is a whole window.

use std::ops::Range;

use streamloom_device_api::HostBuffer;
use streamloom_graph::{DType, Window};

use super::super::elements::Cursor;
use super::super::{Room, Shape, Sliding, distance, even_stride, vectorized};
use super::tiles::Strips;
use crate::{PanelProduct, Result};

pub(super) struct Input {
    buffer: usize,
    dtype: DType,
    offset: isize,
    /// The sizes and the strides of the axes that make rows, but do not slide.
    outer: Vec<usize>,
    outer_strides: Vec<isize>,
    /// The axes that slide, and how many windows fit along each.
    slides: Vec<(Sliding, usize)>,
    channels: usize,
    channel_stride: isize,
    /// The length of a row, which ends in zeros if the weights are padded.
    pub depth: usize,
    /// The distance between rows, if they can be read where they lie.
    in_place: Option<isize>,
}

impl Input {
    /// `rows` holds the sizes of the result's axes, but for the last.
    pub fn new(
        product: &PanelProduct,
        rows: &[usize],
        depth: usize,
        numbers: Shape,
    ) -> Result<Self> {
        let layout = numbers.strided(&product.x.layout)?;
        let sizes = numbers.sizes(&product.input)?;
        let windows = product.panels.windows();
        let last = rows.len();
        let first_sliding = last - windows.len();
        let slide = |(axis, window): (usize, &Window)| {
            Ok((numbers.sliding(window, sizes[axis], layout.strides[axis])?, rows[axis]))
        };
        let slides: Vec<_> = (first_sliding..).zip(windows).map(slide).collect::<Result<_>>()?;
        let dtype = numbers.dtype(product.x.operand);
        let is_one_tap = |(slide, count): &(Sliding, usize)| {
            slide.taps == 1 && slide.stride == 1 && slide.size == *count
        };
        let is_plain = slides.iter().all(is_one_tap)
            && sizes[last] == depth
            && layout.strides[last] == 1
            && !dtype.is_half();
        Ok(Self {
            buffer: numbers.buffer(product.x.operand),
            dtype,
            offset: layout.offset,
            outer: rows[..first_sliding].to_vec(),
            outer_strides: layout.strides[..first_sliding].to_vec(),
            slides,
            channels: sizes[last],
            channel_stride: layout.strides[last],
            depth,
            in_place: even_stride(rows, &layout.strides[..last]).filter(|_| is_plain),
        })
    }

    pub fn is_in_place(&self) -> bool {
        self.in_place.is_some()
    }

    /// The `rows`, in `room` unless they can be read where they lie.
    ///
    /// # Safety
    ///
    /// The buffers are those that it was built for, the rows exist, and `T` is `u8` if the input is, and
    /// otherwise `f32`.
    pub unsafe fn rows<T: bytemuck::Pod>(
        &self,
        rows: Range<usize>,
        padding: T,
        buffers: &[HostBuffer],
        room: &mut Room,
    ) -> Strips {
        let origin = Cursor::new(buffers[self.buffer], self.dtype).moved(self.offset);
        if let Some(pitch) = self.in_place {
            let all = Strips { first: origin.address(), pitch: pitch * size_of::<T>() as isize };
            return all.skip(rows.start);
        }
        let taps: usize = self.slides.iter().map(|(slide, _)| slide.taps).product();
        let windows: usize = self.slides.iter().map(|(_, count)| count).product();
        let copies = room.take::<T>(rows.len() * self.depth);
        vectorized(
            #[inline(always)]
            || {
                for (row, copy) in rows.zip(copies.chunks_exact_mut(self.depth)) {
                    let (window, beyond) = copy.split_at_mut(taps * self.channels);
                    let image =
                        origin.moved(distance(row / windows, &self.outer, &self.outer_strides));
                    // SAFETY: the caller's promise.
                    unsafe { self.copy_window(image, row % windows, padding, window) };
                    beyond.iter_mut().for_each(|it| *it = T::zeroed());
                }
            },
        );
        Strips::dense(copies.as_ptr(), self.depth)
    }

    /// Copies the window at row-major `place` in `image`, a line of taps at a time.
    ///
    /// # Safety
    ///
    /// As for [`rows`](Self::rows).
    #[inline(always)]
    unsafe fn copy_window<T: bytemuck::Pod>(
        &self,
        image: Cursor,
        place: usize,
        padding: T,
        out: &mut [T],
    ) {
        let Some(((last, count), others)) = self.slides.split_last() else {
            // SAFETY: the caller's promise.
            return unsafe { image.read(out, self.channel_stride) };
        };
        let start = place % count * last.stride;
        let inside = last.taps_inside(start);
        let first_inside = (start + inside.start * last.dilation) as isize - last.pad as isize;
        let tap_stride = last.dilation as isize * last.pitch;
        let is_one_run = tap_stride == self.channels as isize * self.channel_stride;
        for (line, out) in out.chunks_exact_mut(last.taps * self.channels).enumerate() {
            let from = locate(others, place / count, line);
            if from.is_none() || inside.len() < last.taps {
                out.fill(padding);
            }
            let Some(from) = from else { continue };
            let from = image.moved(from + first_inside * last.pitch);
            let out = &mut out[inside.start * self.channels..inside.end * self.channels];
            let run = if is_one_run { out.len().max(1) } else { self.channels };
            for (tap, out) in (0..).zip(out.chunks_mut(run)) {
                // SAFETY: these taps are not in the padding, so they lie in the input.
                unsafe { from.moved(tap * tap_stride).read(out, self.channel_stride) };
            }
        }
    }
}

/// Where row-major `tap` of the window at row-major `place` lies, unless that is in the padding.
#[inline(always)]
fn locate(slides: &[(Sliding, usize)], mut place: usize, mut tap: usize) -> Option<isize> {
    let mut offset = 0;
    for (axis, (slide, count)) in slides.iter().enumerate().rev() {
        // What is left for the first axis needs no division, and an image has no other here.
        let padded = match axis {
            0 => place * slide.stride + tap * slide.dilation,
            _ => {
                let padded = place % count * slide.stride + tap % slide.taps * slide.dilation;
                place /= count;
                tap /= slide.taps;
                padded
            }
        };
        let at = padded.checked_sub(slide.pad).filter(|at| *at < slide.size)?;
        offset += at as isize * slide.pitch;
    }
    Some(offset)
}
