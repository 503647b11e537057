//! Convolutions whose weights are prepared at load: folded with what follows, or transformed.

use streamloom::plan::Work;
use streamloom::{DeviceClass, DeviceInfo, Tensor};

use super::products::one_unit;
use super::windows::slide;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::Form;

fn winograd(name: &str, input: [usize; 4], filters: usize, pads: [[usize; 2]; 2]) -> Case {
    let case = case(format!("Winograd, {name}"), move |t| {
        let slides = pads.map(|pads| slide(3, 1, 1, pads));
        let y = t.floats(input).conv(&t.weights(&[filters, input[1], 3, 3]), 1, &slides);
        let residual = t.floats(y.shape().to_vec());
        map!(y, residual => (y + residual).max(-1.0)).output("y");
    });
    let in_phases = |launches: &[Work], device: &DeviceInfo| {
        // The CPU first turns the image.
        assert_eq!(launches.len(), if device.class == DeviceClass::Cpu { 2 } else { 3 })
    };
    case.posing(one_unit).expect(in_phases)
}

pub fn cases() -> Vec<Case> {
    let not_on_a_gpu = |target, form| match target {
        Target::Cpu => form != Form::Constant,
        Target::Wgpu | Target::Vulkan => form == Form::Plain,
        _ => false,
    };
    vec![
        winograd("odd sizes", [2, 33, 11, 11], 50, [[1, 1], [1, 1]]).only(not_on_a_gpu),
        winograd("uneven padding", [1, 32, 5, 70], 32, [[3, 0], [0, 0]]).only(not_on_a_gpu).slow(),
        winograd("one wide row", [1, 32, 1, 131], 32, [[1, 1], [2, 1]]).only(not_on_a_gpu).slow(),
        winograd("large", [1, 64, 27, 28], 64, [[1, 1], [1, 1]]).quick_on(|it| it == Target::Cuda),
        case("Winograd, infinite inputs", |t| {
            let element = |at: usize| match at {
                0 | 500 => f32::INFINITY,
                2000 | 1257 => f32::NEG_INFINITY,
                4000 => f32::NAN,
                _ => (at % 7) as f32 / 8.0,
            };
            let shape = [1, 64, 27, 28];
            let x = t.given(&shape, &(0..shape.iter().product()).map(element).collect::<Vec<_>>());
            let slides = [(); 2].map(|()| slide(3, 1, 1, [1, 1]));
            x.conv(&t.weights(&[64, 64, 3, 3]), 1, &slides).output("y");
        })
        .quick_on(|it| matches!(it, Target::Cpu | Target::Vulkan)),
        case("batch norm", |t| {
            let per_filter = || t.weights(&[6, 1]);
            let (bias, mean, factor, shift) =
                (per_filter(), per_filter(), per_filter(), per_filter());
            let y = t.floats([2, 4, 9]).conv(&t.weights(&[6, 4, 3]), 1, &[slide(3, 1, 1, [1, 1])]);
            let y = map!(y, bias => y + bias);
            map!(y, mean, factor, shift => (y - mean) * factor / 0.5 + shift).output("y");
        })
        .launches(1),
        case("what is not a batch norm", |t| {
            let x = t.floats([2, 2, 4]);
            let conv = |weights| x.conv(&weights, 1, &[slide(1, 1, 1, [0, 0])]);
            let (fresh, factor) = (|| conv(t.weights(&[4, 2, 1])), t.weights(&[4, 1]));
            let (y, along) = (fresh(), t.weights(&[4]));
            map!(y, along => y * along).output("along another axis");
            let y = fresh();
            map!(y, factor => factor / y * y * y).output("not linear");
            let y = fresh();
            map!(y, factor => y * factor).output("used twice");
            y.output("unscaled");
            let (y, huge) =
                (fresh(), t.constant(Tensor::new([4, 1], vec![f32::INFINITY; 4]).unwrap()));
            map!(y, huge => y * huge).output("infinite");
            let shared = t.weights(&[4, 2, 1]);
            let y = conv(shared.clone());
            map!(y, factor => y * factor).output("shared weights");
            shared.output("weights");
        })
        .slow(),
    ]
}
