//! Holds the generated kernels for an H100 to what can be counted, on kinds of shapes at batch 1.
//!
//! Each scenario prints a line for each launch, which `STREAMLOOM_TEST_SCENARIO=counts::NAME` shows.

use streamloom::graph::{Builder, Error, Reduction, Value, Window};
use streamloom::{Backend, DType, Session, Streams};
use streamloom_cuda_emulator::{Counts, Emulator};
use streamloom_runtime_tests::{Outcome, seeded};

const MULTIPROCESSORS: u64 = 132;

type Built = Result<Value, Error>;

/// The least that the busiest launch of a kernel must reach.
#[derive(Clone, Copy, Debug)]
struct Bar {
    blocks: u64,
    /// Of loads and of stores.
    coalescing: [f64; 2],
    /// The share of the loaded bytes that move 16 to a lane.
    wide: f64,
}

/// For aligned rows. What falls short of 1 is a bias, or a total that all lanes share.
const ALIGNED: Bar = Bar { blocks: MULTIPROCESSORS, coalescing: [0.97, 1.0], wide: 0.95 };

/// For rows or windows that start anywhere, and so straddle sectors and cannot be loaded 16 bytes at
/// a time.
const fn unaligned(loads: f64, stores: f64, wide: f64) -> Bar {
    Bar { coalescing: [loads, stores], wide, ..ALIGNED }
}

/// Runs `body` on an input of `shape`. No launch may have a bank conflict.
fn check(
    emulator: &Emulator,
    name: &str,
    bar: Bar,
    shape: &[usize],
    body: impl FnOnce(&mut Builder, Value) -> Built,
) -> Outcome {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, shape.iter().copied())?;
    let y = body(&mut g, x)?;
    g.output("y", y)?;
    let builder = Session::builder().backend(Backend::Cuda).streams(Streams::AtMost(1));
    let session = builder.build(g.finish())?;
    let (outputs, launches) = emulator.count(|| session.run([("x", seeded(shape, 1))]));
    outputs?;
    for it in &launches {
        let Counts { kernel, blocks, threads, instructions, loads, stores, .. } = it;
        let conflicts = [&it.shared_loads, &it.shared_stores].map(|banks| banks.conflicts);
        eprintln!(
            "{name:28} {kernel:9} {blocks:4} x {threads:3}, coalescing {:.2} and {:.2}, wide {:.2}, \
             conflicts {conflicts:?}, {instructions} instructions",
            loads.coalescing(),
            stores.coalescing(),
            loads.wide_share(),
        );
        assert_eq!(conflicts, [0, 0], "{name}");
    }
    let main = launches.iter().max_by_key(|it| it.instructions).ok_or("nothing was launched")?;
    let coalescing = [&main.loads, &main.stores].map(|traffic| traffic.coalescing());
    let holds = main.blocks >= bar.blocks
        && coalescing.iter().zip(bar.coalescing).all(|(actual, least)| *actual >= least)
        && main.loads.wide_share() >= bar.wide;
    assert!(holds, "{name} falls short of {bar:?}: {main:#?}");
    Ok(())
}

/// `x × weights + bias`, where the weights lie as `[k, n]`, or as `[n, k]` if `turned`.
fn linear(g: &mut Builder, x: Value, [k, n]: [usize; 2], turned: bool) -> Built {
    let weights = g.constant(seeded(&if turned { [n, k] } else { [k, n] }, 2))?;
    let weights = if turned { g.transpose(weights, &[1, 0])? } else { weights };
    let y = g.matmul(x, weights)?;
    let bias = g.constant(seeded(&[n], 3))?;
    g.map([y, bias], |[y, bias]| y + bias)
}

fn windows(size: u32, stride: u32) -> [Window; 2] {
    [(); 2].map(|()| Window {
        size,
        stride,
        dilation: 1,
        pads: [(size / 2).into(), (size / 2).into()],
    })
}

fn softmax(g: &mut Builder, x: Value, axis: usize) -> Built {
    let largest = g.reduce(x, Reduction::Max, &[axis])?;
    let powers = g.map([x, largest], |[x, largest]| (x - largest).exp())?;
    let total = g.reduce(powers, Reduction::Sum, &[axis])?;
    g.map([powers, total], |[powers, total]| powers / total)
}

pub fn products(emulator: &Emulator) -> Outcome {
    for ([m, k, n], turned, bar) in [
        ([128, 384, 384], false, ALIGNED),
        ([128, 384, 1536], true, ALIGNED),
        ([128, 1536, 384], false, ALIGNED),
        ([768, 32, 768], false, ALIGNED),
        ([2176, 16, 2048], true, ALIGNED),
        ([197, 99, 197], false, unaligned(0.6, 0.65, 0.0)),
        ([801, 19, 801], true, unaligned(0.7, 0.8, 0.0)),
    ] {
        let name = format!("{m} x {k} x {n}");
        check(emulator, &name, bar, &[m, k], |g, x| linear(g, x, [k, n], turned))?;
    }
    Ok(())
}

pub fn matrix_vector(emulator: &Emulator) -> Outcome {
    // Where the matrix lies across the depth, the vectors are loaded an element at a time.
    let across = Bar { wide: 0.75, ..ALIGNED };
    for ([m, k, n], turned, bar) in [
        ([1, 768, 3072], false, across),
        ([1, 3072, 768], false, across),
        // A block for each sector of a row. It is too shallow to gain by a second launch.
        ([1, 768, 768], false, Bar { blocks: 96, ..across }),
        ([4, 768, 3072], false, across),
        ([1, 768, 3072], true, ALIGNED),
        ([1, 512, 1000], true, ALIGNED),
        ([1, 256, 10_001], false, unaligned(0.8, 0.99, 0.0)),
    ] {
        let name = format!("{m} x {k} x {n}{}", if turned { ", turned" } else { "" });
        check(emulator, &name, bar, &[m, k], |g, x| linear(g, x, [k, n], turned))?;
    }
    Ok(())
}

pub fn convolutions(emulator: &Emulator) -> Outcome {
    // The channels, the filters, the groups and the image's side; the window's size and stride.
    for ([channels, filters, groups, side], [size, stride], bar) in [
        ([64, 256, 1, 56], [1, 1], Bar { coalescing: [0.96, 1.0], ..ALIGNED }),
        // These two are too small to gain by a second launch, or by thinner parts.
        ([512, 128, 1, 14], [1, 1], Bar { blocks: 104, ..unaligned(0.85, 0.75, 0.95) }),
        ([832, 128, 1, 7], [1, 1], Bar { blocks: 128, ..unaligned(0.8, 0.65, 0.5) }),
        // Of a larger window, only the weights are aligned.
        ([16, 32, 1, 56], [3, 1], unaligned(0.9, 1.0, 0.5)),
        ([256, 256, 1, 7], [3, 1], unaligned(0.9, 0.85, 0.5)),
        ([64, 128, 1, 56], [3, 2], unaligned(0.8, 1.0, 0.5)),
        ([3, 64, 1, 112], [7, 2], unaligned(0.6, 1.0, 0.5)),
        // Winograd, whose product is aligned.
        ([64, 64, 1, 56], [3, 1], ALIGNED),
        // Depthwise. Each thread also loads the elements beside its own, from its neighbours' sectors.
        ([96, 96, 96, 56], [3, 1], unaligned(0.5, 1.0, 0.65)),
        ([96, 96, 96, 112], [3, 2], unaligned(0.4, 1.0, 0.85)),
        ([384, 384, 384, 14], [3, 1], unaligned(0.8, 1.0, 0.0)),
    ] {
        let name = format!("{size}x{size}/{stride}, {channels} to {filters} at {side}");
        check(emulator, &name, bar, &[1, channels, side, side], |g, x| {
            let weights =
                g.constant(seeded(&[filters, channels / groups, size as usize, size as usize], 2))?;
            let y = g.conv(x, weights, groups as u32, &windows(size, stride))?;
            let bias = g.constant(seeded(&[filters, 1, 1], 3))?;
            g.map([y, bias], |[y, bias]| (y + bias).max(0.0))
        })?;
    }
    Ok(())
}

pub fn rows(emulator: &Emulator) -> Outcome {
    for (shape, axis, bar) in [
        ([1536, 128], 1, ALIGNED),
        ([256, 384], 1, ALIGNED),
        ([8192, 16], 1, ALIGNED),
        ([1, 1 << 20], 1, ALIGNED),
        ([96, 3136], 0, Bar { wide: 0.0, ..ALIGNED }),
    ] {
        let name = format!("softmax of {shape:?} along {axis}");
        check(emulator, &name, bar, &shape, |g, x| softmax(g, x, axis))?;
    }
    check(emulator, "a global sum", ALIGNED, &[1_000_000], |g, x| g.reduce(x, Reduction::Sum, &[0]))
}

pub fn attention(emulator: &Emulator) -> Outcome {
    for ([heads, queries, keys, width], bar) in [
        ([6, 384, 128, 64], ALIGNED),
        // A block has at least 16 queries of one head.
        ([12, 128, 128, 32], Bar { blocks: 96, ..ALIGNED }),
        // For one query, it is two matrix-vector products.
        ([12, 1, 512, 64], Bar { blocks: 96, wide: 0.75, ..ALIGNED }),
    ] {
        let name = format!("{heads} heads of {queries} x {keys} x {width}");
        check(emulator, &name, bar, &[heads, queries, width], |g, q| {
            let [k, v] = [2, 3].map(|seed| g.constant(seeded(&[heads, keys, width], seed)));
            let k = g.transpose(k?, &[0, 2, 1])?;
            let scores = g.matmul(q, k)?;
            let largest = g.reduce(scores, Reduction::Max, &[2])?;
            let shifted = g.map([scores, largest], |[x, largest]| x - largest)?;
            let powers = g.map([shifted], |[x]| x.exp())?;
            let total = g.reduce(powers, Reduction::Sum, &[2])?;
            let shares = g.map([powers, total], |[powers, total]| powers / total)?;
            g.matmul(shares, v?)
        })?;
    }
    Ok(())
}
