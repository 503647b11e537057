//! Kernel packs: users' own kernels, described well enough to run at any shape.
//!
//! A pack is parsed once, from a builder or from JSON, and then resized for each shape into the same
//! [`Resized`](crate::Resized) that a generated kernel gives.

/// Returns a formatted message as the error, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

mod builder;
mod expr;
mod geometry;
mod host;
mod interface;
mod json;
mod recipe;
mod resize;
mod spec;

use std::fmt::{self, Display};
use std::sync::Arc;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{AnyPack, Builder, Initial, Literal, PackOutput, Value};

pub use self::builder::{PackBuilder, Variant};
pub use self::host::HostBlock;
use self::host::HostFunction;
use self::interface::{Interface, Scope};
use self::recipe::Recipe;
pub use self::spec::Access;
use self::spec::{Operator, PackSpec};
use crate::{Error, Result};

/// A user's kernel, with its code for each backend. It is cheap to clone.
///
/// # What `unsafe` vouches for
///
/// CUDA C, PTX, cubins and WGSL all run without bounds checks, and the schedule is verified against
/// what the pack declares. So at every shape and scalar that the pack accepts, its code:
///
/// - touches only its arguments' elements, and each only as its [`Access`] says;
/// - writes every element of a [`Access::Write`] output, and stores only 0 or 1 in a bool;
/// - reads no such element, workspace or shared memory before writing it;
/// - has no data race within a launch, ends, and on a device divides no integer by zero;
/// - takes the parameters that `arguments` lists. Their widths are checked, except in a cubin.
///
/// A host function's indices and types are checked. It must still write its outputs, read nothing
/// undefined, and have no two blocks race for an element.
#[derive(Clone)]
pub struct Pack {
    definition: Arc<Definition>,
    /// Each scalar's value.
    values: Arc<[Option<Literal>]>,
    /// For the variants that have none of their own.
    host: Option<HostFunction>,
    hooks: Option<Arc<dyn Hooks>>,
}

struct Definition {
    name: String,
    operator: Option<Operator>,
    interface: Interface,
    recipes: Vec<Recipe>,
}

/// A kernel's prologues and epilogues. Each prologue that succeeds gets its epilogue, even after an
/// error. One that fails fails the load or the run.
pub trait Hooks: Send + Sync {
    /// Called when a session that uses the kernel is loaded.
    fn session_prologue(&self, _device: &DeviceInfo) -> Result<(), String> {
        Ok(())
    }

    /// Called when that session goes.
    fn session_epilogue(&self) {}

    /// Called before the first run in each frame, which holds what one run at a time needs.
    fn frame_prologue(&self, _frame: u64) -> Result<(), String> {
        Ok(())
    }

    /// Called when that frame goes.
    fn frame_epilogue(&self, _frame: u64) {}
}

impl Pack {
    /// Begins a pack in Rust.
    pub fn builder(name: &str) -> PackBuilder {
        PackBuilder(PackSpec { name: name.into(), ..Default::default() })
    }

    fn new(spec: PackSpec) -> Result<Self> {
        let name = spec.name.clone();
        let definition = Definition::new(spec).map_err(at(format_args!("pack `{name}`")));
        let definition = Arc::new(definition.map_err(Error::Invalid)?);
        let values = definition.interface.scalars.iter().map(|scalar| scalar.default).collect();
        Ok(Self { definition, values, host: None, hooks: None })
    }

    /// A copy whose scalar `name` is `value`.
    pub fn with_int(&self, name: &str, value: i64) -> Result<Self> {
        self.with(name, Literal::Int(value))
    }

    /// A copy whose float scalar `name` is `value`.
    pub fn with_float(&self, name: &str, value: f64) -> Result<Self> {
        self.with(name, Literal::float(value))
    }

    fn with(&self, name: &str, value: Literal) -> Result<Self> {
        let scalars = &self.definition.interface.scalars;
        let mut values = self.values.to_vec();
        let index = scalars.iter().position(|scalar| scalar.name == name);
        let set = index.ok_or_else(|| format!("it has no scalar `{name}`"));
        let set = set.and_then(|index| Ok((index, scalars[index].accept(value)?)));
        let (index, value) = set.map_err(|why| self.blame(Error::Invalid(why)))?;
        values[index] = Some(value);
        Ok(Self { values: values.into(), ..self.clone() })
    }

    /// A copy in which each variant that has no host function has this one.
    ///
    /// # Safety
    ///
    /// The caller [vouches](Pack#what-unsafe-vouches-for) for the function, in each of those variants.
    #[must_use]
    pub unsafe fn with_host(
        &self,
        function: impl Fn(&HostBlock<'_>) + Send + Sync + 'static,
    ) -> Self {
        Self { host: Some(HostFunction(Arc::new(function))), ..self.clone() }
    }

    /// A copy that has these prologues and epilogues.
    #[must_use]
    pub fn with_hooks(&self, hooks: Arc<dyn Hooks>) -> Self {
        Self { hooks: Some(hooks), ..self.clone() }
    }

    /// The prologues and epilogues.
    #[doc(hidden)]
    pub fn hooks(&self) -> Option<Arc<dyn Hooks>> {
        self.hooks.clone()
    }

    fn blame(&self, error: Error) -> Error {
        within(format_args!("pack `{}`", self.definition.name))(error)
    }
}

impl Definition {
    fn new(spec: PackSpec) -> Checked<Self> {
        ensure!(!spec.name.is_empty(), "its `name` is empty");
        ensure!(
            spec.operator.as_ref().is_none_or(|it| !it.op_type.is_empty()),
            "the `type` of its `operator` is empty"
        );
        ensure!(!spec.variants.is_empty(), "it has no `variants`");
        let mut scope = Scope::default();
        let interface = Interface::new(&spec, &mut scope)?;
        let mut recipes: Vec<Recipe> = Vec::new();
        for variant in spec.variants {
            let name = variant.name.clone();
            ensure!(recipes.iter().all(|it| it.name != name), "two variants are called `{name}`");
            let recipe = Recipe::new(variant, &interface, scope.clone());
            recipes.push(recipe.map_err(at(format_args!("variant `{name}`")))?);
        }
        Ok(Self { name: spec.name, operator: spec.operator, interface, recipes })
    }
}

impl AnyPack for Pack {
    fn name(&self) -> &str {
        &self.definition.name
    }

    fn operator(&self) -> Option<(&str, &str)> {
        self.definition.operator.as_ref().map(|it| (&*it.domain, &*it.op_type))
    }

    fn with_attributes(
        &self,
        attributes: &[(String, Literal)],
    ) -> Result<Option<Arc<dyn AnyPack>>> {
        let mut all = attributes.iter();
        let pack = all.try_fold(self.clone(), |pack, (name, value)| pack.with(name, *value))?;
        Ok((!attributes.is_empty()).then(|| Arc::new(pack) as _))
    }

    fn outputs(&self, g: &mut Builder, inputs: &[Value]) -> Result<Vec<PackOutput>> {
        let interface = &self.definition.interface;
        let inputs: Vec<_> = inputs.iter().map(|&it| (g.dtype(it), g.shape(it).to_vec())).collect();
        let bound = interface.bind(&self.values, &inputs);
        let (_, shapes) = bound.map_err(|why| self.blame(Error::Invalid(why)))?;
        let outputs = interface.outputs.iter().zip(shapes).map(|(output, shape)| {
            let initial = match (output.access, output.from) {
                (_, Some(input)) => Initial::Input(input),
                (Access::Write, None) => Initial::Undefined,
                (_, None) => Initial::Zero,
            };
            PackOutput { dtype: output.operand.dtype, shape, initial }
        });
        Ok(outputs.collect())
    }
}

impl fmt::Debug for Pack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pack").field(&self.definition.name).finish()
    }
}

/// A result whose error is a message that does not yet say where the fault lies.
type Checked<T> = Result<T, String>;

fn at(place: impl Display) -> impl FnOnce(String) -> String {
    move |why| format!("{place}: {why}")
}

fn within(place: impl Display) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Unsupported(why) => Error::Unsupported(format!("{place}: {why}")),
        other => Error::Invalid(format!("{place}: {other}")),
    }
}

/// UTF-8, without the mark that some editors put first.
fn as_text(bytes: &[u8]) -> Checked<&str> {
    let text =
        str::from_utf8(bytes).ok().filter(|text| !text.trim_end_matches('\0').contains('\0'));
    let text = text.ok_or("it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

#[cfg(test)]
mod tests;
