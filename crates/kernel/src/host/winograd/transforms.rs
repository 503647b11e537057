//! The two transforms of F(2x2, 3x3), on a vector of neighbouring tiles at a time.

/// The tiles that are transformed at once. Loops run to a multiple of it, into slack that every
/// buffer has, and whatever they leave there is overwritten or never read.
pub(super) const LANES: usize = 16;
type Lanes = [f32; LANES];

#[inline(always)]
fn lanes(values: &[f32], start: usize) -> Lanes {
    *values[start..].first_chunk().expect("every buffer has slack")
}

#[inline(always)]
fn add(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] + b[lane])
}

#[inline(always)]
fn sub(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] - b[lane])
}

#[inline(always)]
fn spread(d: [Lanes; 4]) -> [Lanes; 4] {
    [sub(d[0], d[2]), add(d[1], d[2]), sub(d[2], d[1]), sub(d[1], d[3])]
}

#[inline(always)]
fn collect(m: [Lanes; 4]) -> [Lanes; 2] {
    [add(add(m[0], m[1]), m[2]), sub(sub(m[1], m[2]), m[3])]
}

/// Where a block's tiles lie in its scratch: `[16, channels or filters, pitch]`, with planes `plane` apart.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub rows: usize,
    pub across: usize,
    pub pitch: usize,
}

impl Grid {
    /// The extra line keeps the 16 planes out of each other's cache sets.
    pub fn plane(self, lines: usize) -> usize {
        lines * self.pitch + LANES
    }
}

/// Transforms one channel. `bordered` holds its lines of input, `width` apart.
#[inline(always)]
pub(super) fn transform_input(
    grid: Grid,
    bordered: &[f32],
    width: usize,
    out: &mut [f32],
    plane: usize,
) {
    for row in 0..grid.rows {
        for left in (0..grid.across).step_by(LANES) {
            let mut lines = [[[0.0; LANES]; 4]; 4];
            for (line, spread_line) in lines.iter_mut().enumerate() {
                let from = &bordered[(2 * row + line) * width + 2 * left..][..2 * LANES + 4];
                let mut taps = [[0.0; LANES]; 4];
                for (tap, values) in taps.iter_mut().enumerate() {
                    *values = std::array::from_fn(|lane| from[2 * lane + tap]);
                }
                *spread_line = spread(taps);
            }
            let [first, second, third, fourth] = &lines;
            for column in 0..4 {
                let spread = spread([first[column], second[column], third[column], fourth[column]]);
                for (line, values) in spread.iter().enumerate() {
                    let at = (4 * line + column) * plane + row * grid.across + left;
                    out[at..at + LANES].copy_from_slice(values);
                }
            }
        }
    }
}

/// Transforms one filter's products into lines of the result, `width` apart.
#[inline(always)]
pub(super) fn transform_output(
    grid: Grid,
    products: &[f32],
    plane: usize,
    out: &mut [f32],
    width: usize,
) {
    for row in 0..grid.rows {
        for line in 0..2 {
            for left in (0..grid.across).step_by(LANES) {
                let mut columns = [[0.0; LANES]; 4];
                for (column, values) in columns.iter_mut().enumerate() {
                    let at = |step: usize| (4 * step + column) * plane + row * grid.across + left;
                    let m = [
                        lanes(products, at(0)),
                        lanes(products, at(1)),
                        lanes(products, at(2)),
                        lanes(products, at(3)),
                    ];
                    *values = collect(m)[line];
                }
                let [even, odd] = collect(columns);
                let to = &mut out[(2 * row + line) * width + 2 * left..][..2 * LANES];
                for (lane, pair) in to.as_chunks_mut().0.iter_mut().enumerate() {
                    *pair = [even[lane], odd[lane]];
                }
            }
        }
    }
}
