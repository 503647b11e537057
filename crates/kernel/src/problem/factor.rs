//! The operands that a product or a stencil walks along its depth.

use streamloom_graph::{Coding, Dim, Window};

use crate::{Layout, View};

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
    pub codes: Option<Codes>,
}

/// What turns the codes of a factor into weights. The views are over `[n, blocks]`.
#[derive(Clone, Debug)]
pub(crate) struct Codes {
    pub coding: Coding,
    pub scales: View,
    pub zeros: Option<View>,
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
        let per_block = self.codes.iter().flat_map(|it| [&it.scales].into_iter().chain(&it.zeros));
        [&self.view].into_iter().chain(&self.padding).chain(per_block)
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
