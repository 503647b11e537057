//! A pack: its checked definition, the values of its scalars, and how a graph calls it.

use std::fmt;
use std::sync::Arc;

use streamloom_graph::{AnyPack, Builder, Error, Initial, Literal, PackOutput, Result, Value};

use crate::fault::{Checked, at, ensure, within};
use crate::hooks::Hooks;
use crate::host::{HostBlock, HostFunction};
use crate::interface::{Interface, Scope};
use crate::spec::{Access, Operator, PackSpec};
use crate::variant::CheckedVariant;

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
    pub(crate) definition: Arc<Definition>,
    /// Each scalar's value.
    pub(crate) values: Arc<[Option<Literal>]>,
    /// For the variants that have none of their own.
    pub(crate) host: Option<HostFunction>,
    hooks: Option<Arc<dyn Hooks>>,
}

/// What all copies of a pack share.
pub(crate) struct Definition {
    pub name: String,
    operator: Option<Operator>,
    pub interface: Interface,
    pub variants: Vec<CheckedVariant>,
}

impl Pack {
    pub(crate) fn new(spec: PackSpec) -> Result<Self> {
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

    pub(crate) fn blame(&self, error: Error) -> Error {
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
        let mut variants: Vec<CheckedVariant> = Vec::new();
        for written in spec.variants {
            let name = written.name.clone();
            ensure!(variants.iter().all(|it| it.name != name), "two variants are called `{name}`");
            let variant = CheckedVariant::new(written, &interface, scope.clone());
            variants.push(variant.map_err(at(format_args!("variant `{name}`")))?);
        }
        Ok(Self { name: spec.name, operator: spec.operator, interface, variants })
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
