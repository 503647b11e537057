//! Finds the symbols that a kernel depends on. Its launches change only when one of those does.
//!
//! To miss one would leave a launch at a stale size. So every pattern here names all of its fields, and
//! a new field does not compile until it is accounted for.

use streamloom_graph::{Dim, Formula, Symbol, Window};

use crate::{Attention, CodedMatMul, Core, Fused, Layout, Leaf, PanelProduct, View};

impl Fused {
    /// Visits each symbol in its sizes, layouts and formulas, perhaps more than once.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let Self { operands: _, constants: _, shape, core, formula, result: _, store } = self;
        let mut visitor = Visitor(visit);
        visitor.dims(shape);
        visitor.core(core);
        visitor.formula(formula);
        visitor.views([store]);
    }
}

struct Visitor<'v>(&'v mut dyn FnMut(&Symbol));

impl Visitor<'_> {
    fn dims<'a>(&mut self, dims: impl IntoIterator<Item = &'a Dim>) {
        dims.into_iter().for_each(|dim| dim.for_each_symbol(self.0));
    }

    fn layout(&mut self, Layout { offset, strides }: &Layout) {
        self.dims(strides.iter().chain([offset]));
    }

    fn views<'a>(&mut self, views: impl IntoIterator<Item = &'a View>) {
        views.into_iter().for_each(|View { operand: _, layout }| self.layout(layout));
    }

    fn windows(&mut self, windows: &[Window]) {
        for Window { size: _, stride: _, dilation: _, pads } in windows {
            self.dims(pads);
        }
    }

    fn formula(&mut self, formula: &Formula<Leaf>) {
        self.dims(formula.sizes());
        for leaf in formula.leaves() {
            match leaf {
                Leaf::Load(view) => self.views([view]),
                Leaf::Gather { view, index: _, extent, stride, status: _ } => {
                    self.views([view]);
                    self.dims([extent, stride]);
                }
                Leaf::Position(layout) => self.layout(layout),
                Leaf::Reduce(_, _) | Leaf::Core => {}
            }
        }
    }

    fn core(&mut self, core: &Core) {
        match core {
            Core::None | Core::Rows(_) => {}
            Core::MatMul { a, b, k } => {
                self.views([a, b]);
                self.dims([k]);
            }
            Core::CodedMatMul(product) => {
                let CodedMatMul { a, k, coding: _, codes, scales, zeros } = &**product;
                self.views([a, codes, scales].into_iter().chain(zeros));
                self.dims([k]);
            }
            Core::Panels(product) => {
                let PanelProduct { panels, x, input, weights, further } = &**product;
                self.windows(panels.windows());
                self.views([x, weights].into_iter().chain(further));
                self.dims(input);
            }
            Core::Conv { x, input, weights, groups: _, windows, padding } => {
                self.views([x, weights].into_iter().chain(padding));
                self.dims(input);
                self.windows(windows);
            }
            Core::Winograd { x, input, weights, pads } => {
                self.views([x, weights]);
                self.dims(input.iter().chain(pads));
            }
            Core::Attention(attention) => self.attention(attention),
            Core::Pool { x, input, reduction: _, windows } => {
                self.views([x]);
                self.dims(input);
                self.windows(windows);
            }
        }
    }

    fn attention(&mut self, attention: &Attention) {
        let Attention {
            q,
            k,
            v,
            depth: _,
            keys,
            scores,
            result: _,
            zeroed: _,
            lookahead,
            group: _,
        } = attention;
        self.views([q, k, v]);
        self.dims(lookahead.iter().chain([keys]));
        self.formula(scores);
    }
}
