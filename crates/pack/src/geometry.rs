//! Solves a variant's tiles, and so its grid and block, from one shape and the device's limits.

use streamloom_device_api::{DeviceInfo, Dialect, Limits};
use streamloom_graph::{Error, MAX_ELEMENTS, Result};

use crate::expr::{Expr, Names};
use crate::fault::{Checked, at};
use crate::variant::{BLOCK, CheckedVariant, DEVICE, GRID};

/// A device's limits as a pack sees them, with all its shared memory in `max_shared_bytes`.
pub(crate) struct Room {
    pub limits: Limits,
}

impl Room {
    pub fn of(device: &DeviceInfo) -> Self {
        // A host function does a whole block at a call, so it may be given any block that a GPU takes.
        let gpu = if device.dialect == Dialect::Host {
            &DeviceInfo::h100().limits
        } else {
            &device.limits
        };
        let mut limits = device.limits.clone();
        limits.max_block_threads = gpu.max_block_threads;
        limits.max_block = gpu.max_block;
        limits.max_shared_bytes = gpu.max_shared_bytes.max(gpu.max_dynamic_shared_bytes);
        Self { limits }
    }

    pub fn describe(&self, names: &mut Names<i64>) {
        let Limits { max_block_threads, max_shared_bytes, max_grid: [x, y, z], .. } = self.limits;
        let values = [max_block_threads, max_shared_bytes, x, y, z, self.limits.units_per_kernel];
        DEVICE.into_iter().zip(values).for_each(|(name, value)| names.add(name, value.into()));
    }

    /// The bytes of an operand, if the device can bind it.
    pub fn bytes(&self, name: &str, element: usize, shape: &[usize]) -> Result<u64> {
        let len = shape.iter().fold(1, |len: u64, &size| len.saturating_mul(size as u64));
        at_most(len, MAX_ELEMENTS as u64, format_args!("elements in `{name}`"))?;
        at_most(len * element as u64, self.limits.max_binding, format_args!("bytes in `{name}`"))
    }
}

pub(crate) fn at_most(needed: u64, limit: u64, what: impl std::fmt::Display) -> Result<u64> {
    match needed <= limit {
        true => Ok(needed),
        false => Err(Error::Unsupported(format!(
            "it needs {needed} {what}, and the device allows {limit}"
        ))),
    }
}

pub(crate) struct Geometry {
    /// All that expressions may mention.
    pub names: Names<i64>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub workspaces: Vec<Vec<usize>>,
}

impl Geometry {
    /// Takes the tiles nearest to the least that cover their extents, among those that fit. Smaller
    /// ones come before larger ones, and square ones before narrow ones.
    pub fn solve(variant: &CheckedVariant, names: &Names<i64>, room: &Room) -> Result<Self> {
        let covering = variant.tiles.iter().map(|tile| {
            let extent = tile.covers.eval(names).map_err(at("`covers`"))?.max(1) as u64;
            Ok(extent.next_power_of_two().ilog2().clamp(tile.range[0], tile.range[1]))
        });
        let covering = covering.collect::<Checked<Vec<_>>>().map_err(Error::Invalid)?;
        let attempt = |exponents: &[u32]| {
            let mut names = names.clone();
            variant
                .tiles
                .iter()
                .zip(exponents)
                .for_each(|(tile, power)| names.add(&tile.name, 1 << power));
            Self::new(variant, names, room)
        };
        let misfit = match attempt(&covering) {
            Err(Error::Unsupported(why)) if !covering.is_empty() => why,
            outcome => return outcome,
        };
        let mut tilings = vec![Vec::new()];
        for tile in &variant.tiles {
            let extend = |start: Vec<u32>| {
                (tile.range[0]..=tile.range[1]).rev().map(move |it| [&start[..], &[it]].concat())
            };
            tilings = tilings.into_iter().flat_map(extend).collect();
        }
        tilings.sort_by_cached_key(|tiling| {
            let excess = |a: &[u32], b: &[u32]| {
                a.iter().zip(b).map(|(a, b)| a.saturating_sub(*b)).sum::<u32>()
            };
            (
                excess(tiling, &covering),
                excess(&covering, tiling),
                tiling.iter().map(|it| it * it).sum::<u32>(),
            )
        });
        let fitting = tilings.iter().find_map(|tiling| attempt(tiling).ok());
        fitting
            .ok_or_else(|| Error::Unsupported(format!("{misfit}; no other tile sizes fit either")))
    }

    fn new(variant: &CheckedVariant, mut names: Names<i64>, room: &Room) -> Result<Self> {
        let limits = &room.limits;
        let mut axes = |field, unit, sizes: &[Expr], labels: [&str; 3], limits: [u32; 3]| {
            let mut all = [1; 3];
            for (axis, size) in sizes.iter().enumerate() {
                let what = format_args!("{unit} along `{}`", labels[axis]);
                all[axis] = at_most(count(field, size, &names)?, limits[axis].into(), what)? as u32;
            }
            labels.into_iter().zip(all).for_each(|(label, size)| names.add(label, size.into()));
            Ok(all)
        };
        let block = axes("block", "threads", &variant.block, BLOCK, limits.max_block)?;
        let grid = axes("grid", "blocks", &variant.grid, GRID, limits.max_grid)?;
        let threads = block.map(u64::from).into_iter().fold(1, u64::saturating_mul);
        at_most(threads, limits.max_block_threads.into(), "threads in a block")?;
        let shared =
            variant.shared_bytes.as_ref().map_or(Ok(0), |it| count("shared_bytes", it, &names))?;
        let shared_bytes =
            at_most(shared, limits.max_shared_bytes.into(), "bytes of shared memory")? as u32;
        let workspaces = variant.workspaces.iter().map(|it| {
            let shape = it
                .shape
                .iter()
                .map(|size| Ok(count(&it.name, size, &names)?.try_into().unwrap_or(usize::MAX)));
            let shape = shape.collect::<Result<Vec<_>>>()?;
            room.bytes(&it.name, it.dtype.size(), &shape).map(|_| shape)
        });
        let workspaces = workspaces.collect::<Result<_>>()?;
        Ok(Self { names, grid, block, shared_bytes, workspaces })
    }
}

/// The value of a field that cannot be negative.
pub(crate) fn count(field: &str, expr: &Expr, names: &Names<i64>) -> Result<u64> {
    let negative = |value| format!("`{}` is {value}", expr.text());
    let value = expr.eval(names).and_then(|value| value.try_into().map_err(|_| negative(value)));
    value.map_err(|why| Error::Invalid(format!("`{field}`: {why}")))
}
