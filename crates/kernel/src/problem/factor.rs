//! The operands that a product or a stencil walks along its depth.

use streamloom_graph::{Coding, Dim, Window};

use crate::{CodedMatMul, Layout, View};

/// The shortest block whose codes always fill whole loads of 16 bytes.
const SHORT_BLOCK: u32 = 32;

/// An operand that moves with the depth as well as with the space.
#[derive(Clone, Debug)]
pub(crate) struct Factor {
    /// Its offset counts the padding in, so it may be negative.
    pub view: View,
    pub depth_strides: Vec<Dim>,
    /// For the last axes of the space and of the depth, in order.
    pub slides: Vec<Slide>,
    /// The scalar that the padding reads as, unless that is zero.
    pub padding: Option<View>,
    /// Present if it is stored as codes. Its strides then count bytes, along the depth too.
    pub codes: Option<Box<Codes>>,
}

/// What turns the codes of a factor into weights. The depth of these factors counts blocks.
#[derive(Clone, Debug)]
pub(crate) struct Codes {
    pub coding: Coding,
    pub scales: Factor,
    pub zeros: Option<Factor>,
}

impl Codes {
    /// Those of `product`, in a space of `rank` axes whose last is the lines.
    pub(super) fn of(product: &CodedMatMul, rank: usize) -> Self {
        let mut coding = product.coding;
        let has_blocks = coding.blocks(&product.k) != 1;
        // A line of one block is also many short ones that share a scale, and so can be cut into parts.
        if !has_blocks && coding.block.is_multiple_of(SHORT_BLOCK) {
            coding.block = SHORT_BLOCK;
        }
        let factor = |view: &View| {
            let mut strides = vec![Dim::ZERO; rank];
            strides[rank - 1] = view.layout.strides[0].clone();
            Factor::plain(view, strides, vec![&view.layout.strides[1] * i64::from(has_blocks)])
        };
        Self { coding, scales: factor(&product.scales), zeros: product.zeros.as_ref().map(factor) }
    }

    /// The scales, and the zeros if there are any.
    pub fn per_block(&self) -> impl Iterator<Item = &Factor> {
        [&self.scales].into_iter().chain(&self.zeros)
    }

    /// The most steps that always share a block, among `steps` that start at a multiple of that power of two.
    pub fn run_within(&self, steps: u32) -> u32 {
        steps.min(1 << self.coding.block.trailing_zeros())
    }
}

/// An input axis whose coordinate is `position × stride + tap × dilation - padding`.
#[derive(Clone, Debug)]
pub(crate) struct Slide {
    pub window: Window,
    /// The input's size and stride along it.
    pub size: Dim,
    pub pitch: Dim,
}

impl Factor {
    pub fn plain(view: &View, strides: Vec<Dim>, depth_strides: Vec<Dim>) -> Self {
        let layout = Layout { offset: view.layout.offset.clone(), strides };
        Self {
            view: View { operand: view.operand, layout },
            depth_strides,
            slides: Vec::new(),
            padding: None,
            codes: None,
        }
    }

    /// Everything that it reads.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        let per_block = self.codes.iter().flat_map(|it| it.per_block()).map(|it| &it.view);
        [&self.view].into_iter().chain(&self.padding).chain(per_block)
    }

    /// Its depth may be cut only at multiples of this.
    pub fn cut_unit(&self) -> u32 {
        self.codes.as_ref().map_or(1, |it| it.coding.block)
    }

    /// Calls `shift` with each layout that moves with the depth, and how far `steps` along the depth's
    /// first axis move it. They are a multiple of [`cut_unit`](Self::cut_unit).
    pub fn for_each_shift(&mut self, steps: &Dim, shift: &impl Fn(&mut Layout, Dim)) {
        let mut elements = steps.clone();
        if let Some(Codes { coding, scales, zeros }) = self.codes.as_deref_mut() {
            elements = coding.bytes(steps);
            for factor in [scales].into_iter().chain(zeros) {
                factor.for_each_shift(&coding.blocks(steps), shift);
            }
        }
        shift(&mut self.view.layout, &self.depth_strides[0] * elements);
    }

    /// Whether some taps may fall outside the input.
    pub fn is_padded(&self) -> bool {
        self.slides.iter().any(Slide::is_padded)
    }
}

impl Slide {
    pub fn is_padded(&self) -> bool {
        self.window.pads.iter().any(|pad| *pad != 0)
    }
}

/// `x` under `windows`, given its strides along the axes of the space and the depth that do not slide.
pub(super) fn sliding(
    x: &View,
    input: &[Dim],
    windows: &[Window],
    space: Vec<Dim>,
    depth: Vec<Dim>,
) -> Factor {
    let mut factor = Factor::plain(x, space, depth);
    for ((window, size), pitch) in windows.iter().zip(&input[2..]).zip(&x.layout.strides[2..]) {
        let layout = &mut factor.view.layout;
        layout.offset = &layout.offset - pitch * &window.pads[0];
        layout.strides.push(pitch * window.stride);
        factor.depth_strides.push(pitch * window.dilation * i64::from(window.size > 1));
        let slide = Slide { window: window.clone(), size: size.clone(), pitch: pitch.clone() };
        factor.slides.push(slide);
    }
    factor
}
