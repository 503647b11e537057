//! A variant whose fields have been checked.

use std::collections::HashSet;
use std::sync::Arc;

use streamloom_device_api::{Code, Dialect};

use crate::expr::{Expr, Names, is_identifier, is_identifier_part};
use crate::fault::{Checked, at, ensure};
use crate::host::HostFunction;
use crate::interface::{Interface, PackTensor, Scope};
use crate::spec::{ScalarKind, Source, Text, TileSpec, VariantSpec, as_text};

/// The names by which expressions mention the block, the grid and the limits of the device.
pub(crate) const BLOCK: [&str; 3] = ["block.x", "block.y", "block.z"];
pub(crate) const GRID: [&str; 3] = ["grid.x", "grid.y", "grid.z"];
pub(crate) const DEVICE: [&str; 6] = [
    "device.max_threads",
    "device.max_shared_bytes",
    "device.max_grid_x",
    "device.max_grid_y",
    "device.max_grid_z",
    "device.units",
];

/// Bounds the time that solving the tiles takes.
const MAX_TILINGS: u32 = 4096;

#[derive(Debug)]
pub(crate) struct CheckedVariant {
    pub name: String,
    pub entry: String,
    pub when: Option<Expr>,
    cuda: Option<Code>,
    wgsl: Option<Code>,
    pub host: Option<HostFunction>,
    pub tiles: Vec<Tile>,
    pub block: Vec<Expr>,
    pub grid: Vec<Expr>,
    pub shared_bytes: Option<Expr>,
    pub workspaces: Vec<PackTensor>,
    constants: Names<Expr>,
    pub arguments: Vec<Argument>,
    pub flops: Option<Expr>,
}

#[derive(Debug)]
pub(crate) struct Tile {
    pub name: String,
    pub covers: Expr,
    /// The exponents of its least and its greatest size.
    pub range: [u32; 2],
}

#[derive(Debug)]
pub(crate) enum Argument {
    /// A pointer to an operand, followed by its sizes and its strides if they have a type.
    Buffer(usize, Option<Integer>),
    Integer(Integer, Expr),
    /// A scalar, by position.
    F32(usize),
    F64(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Integer {
    pub signed: bool,
    pub bits: u32,
}

impl CheckedVariant {
    pub fn new(spec: VariantSpec, interface: &Interface, mut scope: Scope) -> Checked<Self> {
        let entry = spec.entry.clone().unwrap_or_else(|| spec.name.clone());
        ensure!(is_identifier(&entry), "`{entry}` cannot be a function's name; set `entry`");
        let optional = |scope: &Scope, field, text: &Option<Text>| {
            text.as_ref().map(|text| scope.parse(field, text)).transpose()
        };
        scope.integers.extend(DEVICE.map(String::from));
        let when = optional(&scope, "when", &spec.when)?;

        let tiles = spec
            .tiles
            .iter()
            .map(|it| Tile::new(it, &scope).map_err(at(format_args!("tile `{}`", it.name))));
        let tiles = tiles.collect::<Checked<Vec<_>>>()?;
        let tilings =
            tiles.iter().map(|it| it.range[1] - it.range[0] + 1).fold(1, u32::saturating_mul);
        ensure!(
            tilings <= MAX_TILINGS,
            "its `tiles` have over {MAX_TILINGS} combinations of sizes"
        );
        tiles.iter().try_for_each(|tile| scope.declare_integer(&tile.name))?;

        let mut axes = |field, sizes: &[Text], names: [&str; 3]| {
            ensure!(
                (1..=3).contains(&sizes.len()),
                "`{field}` has {} axes, not 1 to 3",
                sizes.len()
            );
            let sizes = sizes.iter().map(|size| scope.parse(field, size)).collect();
            scope.integers.extend(names.map(String::from));
            sizes
        };
        let block = axes("block", &spec.block, BLOCK)?;
        let grid = axes("grid", &spec.grid, GRID)?;

        let workspaces =
            spec.workspaces.iter().map(|it| scope.operand(&it.name, it.dtype, &it.shape));
        let workspaces = workspaces.collect::<Checked<Vec<_>>>()?;
        let mut constants = Names(Vec::new());
        for constant in &spec.constants {
            let name = &constant.name;
            ensure!(
                is_identifier(name),
                "`constants`: `{name}` is not a name of letters, digits and `_`"
            );
            ensure!(constants.get(name).is_none(), "`constants`: two are called `{name}`");
            constants.add(name, scope.parse("constants", &constant.value)?);
        }
        let arguments = arguments(spec.arguments.as_deref(), interface, &workspaces, &scope);
        Ok(Self {
            cuda: cuda(&spec)?,
            wgsl: text("wgsl", &spec.wgsl)?.map(Code::Wgsl),
            shared_bytes: optional(&scope, "shared_bytes", &spec.shared_bytes)?,
            flops: optional(&scope, "flops", &spec.flops)?,
            arguments: arguments.map_err(at("`arguments`"))?,
            name: spec.name,
            host: spec.host,
            entry,
            when,
            tiles,
            block,
            grid,
            workspaces,
            constants,
        })
    }

    /// The code for a device that does not take host functions.
    pub fn code(&self, dialect: Dialect) -> Option<&Code> {
        match dialect {
            Dialect::Cuda => self.cuda.as_ref(),
            Dialect::Wgsl => self.wgsl.as_ref(),
            _ => None,
        }
    }

    /// `code` with the constants that it mentions. Its lines keep their numbers.
    pub fn with_constants(&self, code: &Code, names: &Names<i64>) -> Checked<Code> {
        let Some(source) = code.source() else { return Ok(code.clone()) };
        let mut definitions = String::new();
        for (name, value) in &self.constants.0 {
            if source.split(|c| !is_identifier_part(c)).any(|word| word == name) {
                let value = value.eval(names).map_err(at("`constants`"))?;
                definitions += &match code {
                    Code::Wgsl(_) => format!("const {name} = {value};\n"),
                    _ => format!("#define {name} ({value})\n"),
                };
            }
        }
        Ok(match code {
            _ if definitions.is_empty() => code.clone(),
            Code::Wgsl(_) => Code::Wgsl(format!("{source}\n{definitions}").into()),
            _ => Code::Cuda(format!("{definitions}#line 1\n{source}").into()),
        })
    }
}

impl Tile {
    fn new(TileSpec { name, covers, min, max }: &TileSpec, scope: &Scope) -> Checked<Self> {
        let ordered = min.is_power_of_two() && max.is_power_of_two() && min <= max;
        ensure!(ordered, "`min` and `max` must be powers of two in order, not {min} and {max}");
        let range = [min.ilog2(), max.ilog2()];
        Ok(Self { name: name.clone(), covers: scope.parse("covers", covers)?, range })
    }
}

fn text(field: &str, source: &Option<Source>) -> Checked<Option<Arc<str>>> {
    let bytes = match source {
        Some(Source::Text(text)) => text.as_bytes(),
        Some(Source::Bytes(bytes)) => bytes,
        Some(Source::File(name)) => return Err(format!("`{field}`: `{name}` has not been read")),
        None => return Ok(None),
    };
    // Tools that save NVRTC's output often keep its terminator.
    let text = as_text(bytes).map_err(at(format_args!("`{field}`")))?;
    Ok(Some(text.trim_end_matches('\0').into()))
}

fn cuda(spec: &VariantSpec) -> Checked<Option<Code>> {
    let cubin = match &spec.cubin {
        Some(Source::Bytes(image)) => Some(image.clone()),
        Some(_) => return Err("`cubin` must be a `file`".into()),
        None => None,
    };
    match (text("cuda", &spec.cuda)?, cubin, text("ptx", &spec.ptx)?) {
        (source, None, None) => Ok(source.map(Code::Cuda)),
        (None, cubin, ptx) => Ok(Some(Code::CudaBinary { cubin, ptx })),
        _ => Err("it has `cuda`, so it cannot have `ptx` or `cubin` too".into()),
    }
}

fn arguments(
    given: Option<&[String]>,
    interface: &Interface,
    workspaces: &[PackTensor],
    scope: &Scope,
) -> Checked<Vec<Argument>> {
    let operands: Vec<_> = interface.operands().chain(workspaces).collect();
    let Some(given) = given else {
        let reachable = (0..operands.len()).filter(|&index| interface.updater(index).is_none());
        return Ok(reachable.map(|index| Argument::Buffer(index, None)).collect());
    };
    let mut passed = HashSet::new();
    let mut buffer = |name: &str, layout| {
        let index = operands.iter().position(|it| it.name == name).ok_or_else(|| {
            format!("there is no input, output or workspace `{name}`; a number needs its type, as in `u32(n)`")
        })?;
        if let Some(output) = interface.updater(index) {
            return Err(format!(
                "`{name}` is updated in place, so pass `{}`",
                operands[output].name
            ));
        }
        ensure!(passed.insert(index), "`{name}` is passed twice");
        Ok(Argument::Buffer(index, layout))
    };
    let float = |name: &str| {
        let mut scalars = interface.scalars.iter();
        let index = scalars.position(|it| it.name == name && it.kind == ScalarKind::Float);
        index.ok_or_else(|| format!("there is no float scalar `{name}`"))
    };
    let argument = |text: &String| {
        let call = text.trim().strip_suffix(')').and_then(|text| text.split_once('('));
        let Some((form, inner)) = call else { return buffer(text.trim(), None) };
        let inner = inner.trim();
        let integer = |signed, bits| {
            Ok(Argument::Integer(Integer { signed, bits }, Expr::parse(inner, &scope.integers)?))
        };
        match form.trim() {
            "strided" => buffer(inner, Some(Integer { signed: false, bits: 32 })),
            "strided64" => buffer(inner, Some(Integer { signed: true, bits: 64 })),
            "u32" => integer(false, 32),
            "i32" => integer(true, 32),
            "u64" => integer(false, 64),
            "i64" => integer(true, 64),
            "f32" => float(inner).map(Argument::F32),
            "f64" => float(inner).map(Argument::F64),
            other => {
                Err(format!("`{other}` is not strided, strided64, u32, i32, u64, i64, f32 or f64"))
            }
        }
    };
    let arguments = given.iter().map(argument).collect::<Checked<_>>()?;
    match (interface.inputs.len()..operands.len()).find(|index| !passed.contains(index)) {
        Some(index) => Err(format!("`{}` is not passed", operands[index].name)),
        None => Ok(arguments),
    }
}
