//! The rows of a product's input, each as adjacent elements. A convolution's row is a whole window.

use std::ops::Range;

use streamloom_device_api::HostBuffer;
use streamloom_graph::{DType, Window};

use super::super::elements::Cursor;
use super::super::{Room, Shape, Sliding, distance, even_stride};
use crate::host::strips::Strips;
use crate::{PanelProduct, Result};

pub(super) struct Input {
    buffer: usize,
    dtype: DType,
    element_size: usize,
    offset: isize,
    /// The sizes and the strides of the axes that make rows, but do not slide.
    outer: Vec<usize>,
    outer_strides: Vec<isize>,
    /// The axes that slide, and how many windows fit along each.
    slides: Vec<(Sliding, usize)>,
    /// Those of one group.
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
        let channels = sizes[last] / product.panels.groups() as usize;
        let channel_stride = if sizes[last] == 1 { 1 } else { layout.strides[last] };
        let is_one_tap = |(slide, count): &(Sliding, usize)| {
            slide.taps == 1 && slide.stride == 1 && slide.size == *count
        };
        let is_plain = slides.iter().all(is_one_tap)
            && channels == depth
            && channel_stride == 1
            && !dtype.is_half();
        Ok(Self {
            buffer: numbers.buffer(product.x.operand),
            dtype,
            element_size: dtype.size(),
            offset: layout.offset,
            outer: rows[..first_sliding].to_vec(),
            outer_strides: layout.strides[..first_sliding].to_vec(),
            slides,
            channels,
            channel_stride,
            depth,
            in_place: even_stride(rows, &layout.strides[..last]).filter(|_| is_plain),
        })
    }

    pub fn is_in_place(&self) -> bool {
        self.in_place.is_some()
    }

    /// One group's part of the `rows`, in `room` unless they can be read where they lie.
    ///
    /// # Safety
    ///
    /// The buffers are those that it was built for, the rows and the group exist, and `T` is `u8` if the input is, and
    /// otherwise `f32`.
    pub unsafe fn rows<T: bytemuck::Pod>(
        &self,
        rows: Range<usize>,
        group: usize,
        padding: T,
        buffers: &[HostBuffer],
        room: &mut Room,
    ) -> Strips {
        let offset = self.offset + (group * self.channels) as isize * self.channel_stride;
        let origin = Cursor::new(buffers[self.buffer], self.dtype).moved(offset);
        if let Some(pitch) = self.in_place {
            let all = Strips { first: origin.address(), pitch: pitch * size_of::<T>() as isize };
            return all.skip(rows.start);
        }
        let copies = room.take::<T>(rows.len() * self.depth);
        let taps: usize = self.slides.iter().map(|(slide, _)| slide.taps).product();
        let len = taps * self.channels;
        if len < self.depth {
            copies.chunks_exact_mut(self.depth).for_each(|copy| copy[len..].fill(T::zeroed()));
        }
        let windows: usize = self.slides.iter().map(|(_, count)| count).product();
        let across = self.slides.last().map_or(1, |(_, count)| *count);
        let mut row = rows.start;
        while row < rows.end {
            let image = origin.moved(distance(row / windows, &self.outer, &self.outer_strides));
            let count = (across - row % across).min(rows.end - row);
            let out = &mut copies[(row - rows.start) * self.depth..][..count * self.depth];
            // SAFETY: the caller's promise.
            unsafe {
                match self.slides.is_empty() {
                    true => self.copy(image, &mut out[..len]),
                    false => self.copy_windows(image, row % windows, padding, out),
                }
            }
            row += count;
        }
        Strips::dense(copies.as_ptr(), self.depth)
    }

    /// Fills `out` with the channels from `from` on.
    ///
    /// # Safety
    ///
    /// As for [`Cursor::read`].
    #[inline(always)]
    unsafe fn copy<T: bytemuck::Pod>(&self, from: Cursor, out: &mut [T]) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.channel_stride {
                1 if size_of::<T>() == self.element_size => copy_bytes(
                    std::slice::from_raw_parts(from.address(), size_of_val(out)),
                    bytemuck::cast_slice_mut(out),
                ),
                stride => from.read(out, stride),
            }
        }
    }

    /// Copies neighbouring windows along the last axis, from row-major `place` in `image` on, to the rows
    /// of `out`. It does one line of taps for all of them, and then the next.
    ///
    /// # Safety
    ///
    /// As for [`rows`](Self::rows).
    unsafe fn copy_windows<T: bytemuck::Pod>(
        &self,
        image: Cursor,
        place: usize,
        padding: T,
        out: &mut [T],
    ) {
        let Some(((last, across), others)) = self.slides.split_last() else { return };
        let line_len = last.taps * self.channels;
        let tap_stride = last.dilation as isize * last.pitch;
        let is_one_run = tap_stride == self.channels as isize * self.channel_stride;
        let first = place % across;
        let clear = last.clear_starts();
        for line in 0..others.iter().map(|(slide, _)| slide.taps).product() {
            let from = locate(others, place / across, line).map(|offset| image.moved(offset));
            let plain = from.filter(|_| is_one_run);
            for (window, row) in (first..).zip(out.chunks_exact_mut(self.depth)) {
                let out = &mut row[line * line_len..][..line_len];
                let start = window * last.stride;
                if let Some(from) = plain.filter(|_| clear.contains(&start)) {
                    // SAFETY: no tap is in the padding, so they lie in the input.
                    unsafe { self.copy(from.moved((start - last.pad) as isize * last.pitch), out) };
                    continue;
                }
                let inside = last.taps_inside(start);
                if from.is_none() || inside.len() < last.taps {
                    out.fill(padding);
                }
                let Some(from) = from.filter(|_| !inside.is_empty()) else { continue };
                let from = from
                    .moved((start + inside.start * last.dilation - last.pad) as isize * last.pitch);
                let out = &mut out[inside.start * self.channels..inside.end * self.channels];
                // SAFETY: these taps are not in the padding, so they lie in the input.
                unsafe {
                    if is_one_run {
                        self.copy(from, out);
                        continue;
                    }
                    for (tap, out) in (0..).zip(out.chunks_exact_mut(self.channels)) {
                        self.copy(from.moved(tap * tap_stride), out);
                    }
                }
            }
        }
    }
}

/// `copy_from_slice`, but a line of an image's few channels is two overlapping moves and not a call.
#[inline(always)]
fn copy_bytes(from: &[u8], out: &mut [u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(from: &[u8], out: &mut [u8]) {
        let last = out.len() - N;
        out[..N].copy_from_slice(&from[..N]);
        out[last..].copy_from_slice(&from[last..][..N]);
    }
    match out.len() {
        8..16 => both_ends::<8>(from, out),
        16..=32 => both_ends::<16>(from, out),
        33..=64 => both_ends::<32>(from, out),
        65..=128 => both_ends::<64>(from, out),
        _ => out.copy_from_slice(from),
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
