//! Writes docs/operators.md from the table of operators. `UPDATE_EXPECT=1` brings it up to date.

use std::collections::HashSet;

use super::linear::MAX_DETERMINANT;
use crate::opset::{MICROSOFT, SUPPORTED};

/// What a user must know about an operator, beyond what the standard says.
#[rustfmt::skip]
const NOTES: &[(&str, &str)] = &[
    ("BitCast", "Not between a float and another type"),
    ("Attention", "Masks are added to the scores, and a query whose every key is masked gets weights of zero. A score that is NaN gives NaN, masked or not"),
    ("BatchNormalization", "In training mode before opset 14, the saved mean and variance are refused"),
    ("DFT", "A fast transform if the length is over 512. A symbolic length then needs a [variant](onnx.md#sizes-that-only-a-run-tells) for each factor of two. One that depends on data is a product with a matrix, whose time and memory grow with its square. The same holds for the frames of STFT"),
    ("If", "The branches may differ in rank only if the condition follows from the inputs' shapes"),
    ("LSTM", "As GRU and RNN, it is a [loop](dynamic.md) of 16 steps a trip, unless its length is a constant below 32"),
    ("MaxUnpool", "As in the standard's tests, indices refer to the shape that the windows cover, and `output_shape` adds zeros at the ends"),
    ("NonMaxSuppression", "A sort of each class, and then two launches for each 256 boxes, or one in all on the CPU"),
    ("Resize", "With `align_corners` and scales, the far corner is that of the size before rounding, as in the standard's tests. ONNX Runtime rounds first"),
    ("RoiAlign", "Each bin costs its own samples within the image. `sampling_ratio` is at most 4,096"),
    ("Scan", "In opset 8, the batch must be at most 64, and `sequence_lens` is refused"),
    ("Dropout", "In training mode it is [random](#random-numbers)"),
    ("DynamicQuantizeLinear", "An input of zeros gets the scale 1. A NaN is left out of the range, and becomes the byte 0"),
    ("Einsum", "Operands are multiplied from left to right, except that outer products come last"),
    ("GatherND", "The last size of the indices cannot depend on data"),
    ("Gemm", "With integers, `alpha` and `beta` must be whole"),
    ("Pad", "Negative pads crop first. Reflecting and wrapping may go further than the axis is long"),
    ("Pow", "An integer to a float power needs float64, unless that is a small whole constant"),
    ("QLinearMatMul", "8-bit floats are refused"),
    ("Range", "`stash_type` must be float32"),
    ("ScatterElements", "Updates of one element are applied in order, so without a reduction the last wins"),
    ("ScatterND", "As ScatterElements. The last size of the indices cannot depend on data"),
    ("Squeeze", "With no axes, a size that depends on data is kept, and a run in which it is 1 is refused"),
];

/// The same for ONNX Runtime's operators.
#[rustfmt::skip]
const MICROSOFT_NOTES: &[(&str, &str)] = &[
    ("Attention", "`do_rotary`, `past_present_share_buffer` and masks of 4 axes are refused"),
    ("DynamicQuantizeLSTM", "At each step, one scale covers the states of the whole batch. ONNX Runtime's results can differ by that rounding if it splits the batch among threads, or if lengths differ"),
    ("FusedConv", "As FusedGemm, it takes the standard's activations that ONNX Runtime fuses. Only FusedConv takes Clip"),
    ("GatherBlockQuantized", "As in ONNX Runtime, an index out of range gives zeros"),
    ("GroupNorm", "ONNX Runtime has no CPU kernel for it, nor for SkipGroupNorm, BiasAdd, BiasSplitGelu and NhwcConv. They follow its specification"),
    ("GroupQueryAttention", "The cache [grows by the new tokens, or keeps its size](onnx.md#decoders-from-onnxruntime-genai). A quantised cache, `sliding_window_cache`, `query_seqlens`, `qk_output` and a step with no new keys are refused"),
    ("MatMulNBits", "It takes 2, 4 or 8 bits. Only `accuracy_level` 4 lets activations be rounded. With `g_idx`, each run dequantises the weights, and packed zero points count, though ONNX Runtime's CPU kernel overlooks them. `weight_prepacked` and empty weights are refused"),
    ("MultiHeadAttention", "`past_sequence_length`, `cache_indirection` and the output `qk` are refused. `unidirectional` needs a new key for each query, or a single query"),
    ("QAttention", "As Attention"),
    ("RotaryEmbedding", "`is_packed_batching` is refused. As in ONNX Runtime, `scale` has no effect"),
];

/// The standard's other operators.
#[rustfmt::skip]
const MISSING: &[(&str, &[&str])] = &[
    ("Text", &["RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"]),
    ("Others", &["ImageDecoder"]),
];

/// The operators of `com.microsoft`, in alphabetical order.
fn microsoft_names() -> Vec<&'static str> {
    let operators = super::all().filter(|(domain, _)| *domain == MICROSOFT);
    let mut names: Vec<_> = operators.map(|(_, operator)| operator.name).collect();
    names.sort_unstable();
    names
}

/// A table's row for each initial.
fn name_rows(names: &[&str]) -> String {
    names
        .chunk_by(|a, b| a[..1] == b[..1])
        .map(|names| format!("| {} | {} |\n", &names[0][..1], names.join(", ")))
        .collect()
}

fn note_rows(mut notes: Vec<(&str, &str)>) -> String {
    notes.sort();
    notes.iter().map(|(name, note)| format!("| {name} | {note} |\n")).collect()
}

fn manual() -> String {
    let names = crate::operators();
    let count = names.len();
    let (first, last) = SUPPORTED.into_inner();
    let determinant = format!("Matrices of a constant size, up to {MAX_DETERMINANT} rows");
    let notes = note_rows([NOTES, &[("Det", &determinant)]].concat());
    let changed = super::standard().filter(|it| it.oldest > first);
    let mut oldest: Vec<String> = changed.map(|it| format!("{} {}", it.name, it.oldest)).collect();
    oldest.sort();
    let missing: String = MISSING
        .iter()
        .map(|(kind, names)| format!("| {kind} | {} |\n", names.join(", ")))
        .collect();
    format!(
        include_str!("manual.md"),
        count = count,
        first = first,
        last = last,
        listed = name_rows(&names),
        notes = notes,
        oldest = oldest.join(", "),
        missing = missing,
        microsoft = name_rows(&microsoft_names()),
        microsoft_notes = note_rows(MICROSOFT_NOTES.to_vec()),
    )
}

#[test]
fn the_manual_is_up_to_date() {
    let mut seen = HashSet::new();
    for (domain, operator) in super::all() {
        assert!(seen.insert((domain, operator.name)), "{} is in two tables", operator.name);
    }
    let names = crate::operators();
    for (name, _) in NOTES {
        assert!(names.contains(name), "{name} has a note, but is not supported");
    }
    for (name, _) in MICROSOFT_NOTES {
        assert!(microsoft_names().contains(name), "{name} has a note, but is not supported");
    }
    for name in MISSING.iter().flat_map(|(_, names)| *names) {
        assert!(!names.contains(name), "{name} is supported");
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    expect_test::expect_file![path].assert_eq(&manual());
}
