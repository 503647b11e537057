//! The model of a device: how long a command takes alone, and how much of the chip it takes.

use streamloom_device_api::{DeviceClass, DeviceInfo, Rates};
use streamloom_kernel::Cost;

/// The threads that a GPU's multiprocessor holds, and those that it needs to reach its full rate.
const RESIDENT_THREADS: f64 = 2048.0;
const SATURATING_THREADS: f64 = 512.0;
/// Tensor cores need only a warp each, since their kernels fetch ahead.
const SATURATING_TENSOR_THREADS: f64 = 128.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub time_us: f64,
    /// Commands run side by side at full speed while their shares add up to at most 1.
    pub share: f64,
}

pub(crate) fn kernel(device: &DeviceInfo, cost: &Cost) -> Estimate {
    let limits = &device.limits;
    let rates = &device.rates;
    let units = f64::from(limits.compute_units);
    let work_us = work_us(rates, cost);
    let (speed, occupancy) = match device.class {
        DeviceClass::Gpu => {
            let saturating =
                cost.tensor_cores.map_or(SATURATING_THREADS, |_| SATURATING_TENSOR_THREADS);
            let speed = cost.blocks.min(cost.threads / saturating) / units;
            (speed.min(1.0), cost.threads / (units * RESIDENT_THREADS))
        }
        _ => {
            let used = cost.blocks.min(f64::from(limits.units_per_kernel)).min(units) / units;
            (used, used)
        }
    };
    let time_us = rates.launch_us + work_us / speed;
    // It takes the larger of its share of the threads and its share of the throughput.
    Estimate { time_us, share: share(device, occupancy.max(work_us / time_us)) }
}

/// The time that the whole device would take, at its rate of arithmetic or of memory.
pub(crate) fn work_us(rates: &Rates, cost: &Cost) -> f64 {
    arithmetic_us(rates, cost).max(cost.bytes / rates.bytes_per_us)
}

fn arithmetic_us(rates: &Rates, cost: &Cost) -> f64 {
    let Some(factors) = cost.tensor_cores else { return cost.flops / rates.flops_per_us };
    let matrix_flops = 2.0 * cost.multiply_adds;
    // The rate is that of 16-bit factors, and an instruction takes the same bytes of any type.
    let matrix_rate = rates.matrix_flops_per_us * 2.0 / factors.size() as f64;
    matrix_flops / matrix_rate + (cost.flops - matrix_flops).max(0.0) / rates.flops_per_us
}

pub(crate) fn transfer(device: &DeviceInfo, bytes: u64) -> Estimate {
    let time_us = device.rates.launch_us + bytes as f64 / device.rates.transfer_bytes_per_us;
    // A GPU has engines for copies. Elsewhere a core does them.
    let cores = if device.class == DeviceClass::Gpu { 0.0 } else { 1.0 };
    Estimate { time_us, share: share(device, cores / f64::from(device.limits.compute_units)) }
}

fn share(device: &DeviceInfo, share: f64) -> f64 {
    if device.limits.concurrent_streams { share.min(1.0) } else { 1.0 }
}
