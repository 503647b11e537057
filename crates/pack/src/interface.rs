//! What a pack takes and gives, and matching that against a node's shapes.

use streamloom_graph::{DType, Dim, Literal, show_shape};

use crate::expr::{Expr, Names, is_identifier};
use crate::fault::{Checked, at, ensure};
use crate::spec::{Access, PackSpec, Scalar, ScalarKind, Text};

#[derive(Clone, Debug)]
pub(crate) struct PackTensor {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Expr>,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub operand: PackTensor,
    pub access: Access,
    /// The input that it starts as.
    pub from: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct Interface {
    pub inputs: Vec<PackTensor>,
    pub outputs: Vec<Output>,
    pub scalars: Vec<Scalar>,
    /// Each symbol, with the input and the axis that give its value.
    symbols: Names<(usize, usize)>,
}

/// The names that are in use, and those of them that expressions may mention.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    taken: Vec<String>,
    pub integers: Vec<String>,
}

impl Scope {
    pub fn declare(&mut self, name: &str) -> Checked<()> {
        ensure!(is_identifier(name), "`{name}` is not a name of letters, digits and `_`");
        ensure!(!self.taken.iter().any(|it| it == name), "two things are called `{name}`");
        self.taken.push(name.into());
        Ok(())
    }

    pub fn declare_integer(&mut self, name: &str) -> Checked<()> {
        self.declare(name).map(|()| self.integers.push(name.into()))
    }

    pub fn parse(&self, field: &str, text: &Text) -> Checked<Expr> {
        Expr::parse(&text.0, &self.integers).map_err(at(format_args!("`{field}`")))
    }

    pub fn operand(&mut self, name: &str, dtype: DType, shape: &[Text]) -> Checked<PackTensor> {
        self.declare(name)?;
        ensure!(!dtype.is_storage_only(), "`{name}` cannot be {dtype}, which kernels do not take");
        let shape = shape.iter().map(|size| self.parse("shape", size)).collect::<Checked<_>>();
        Ok(PackTensor {
            name: name.into(),
            dtype,
            shape: shape.map_err(at(format_args!("`{name}`")))?,
        })
    }
}

impl Scalar {
    /// `value` as this scalar's kind of number.
    pub fn accept(&self, value: Literal) -> Checked<Literal> {
        match (self.kind, value) {
            (ScalarKind::Float, _) => Ok(Literal::float(value.as_f64())),
            (ScalarKind::Int, Literal::Int(_)) => Ok(value),
            _ => Err(format!("`{}` takes an integer, not {:?}", self.name, value.as_f64())),
        }
    }
}

impl Interface {
    pub fn new(spec: &PackSpec, scope: &mut Scope) -> Checked<Self> {
        let mut scalars = spec.scalars.clone();
        for scalar in &mut scalars {
            scalar.default = scalar.default.map(|value| scalar.accept(value)).transpose()?;
            match scalar.kind {
                ScalarKind::Int => scope.declare_integer(&scalar.name)?,
                ScalarKind::Float => scope.declare(&scalar.name)?,
            }
        }
        let mut symbols = Names(Vec::new());
        for (index, input) in spec.inputs.iter().enumerate() {
            for (axis, name) in input.shape.iter().map(|size| size.0.trim()).enumerate() {
                if is_identifier(name) && !scope.integers.iter().any(|it| it == name) {
                    scope.declare_integer(name)?;
                    symbols.add(name, (index, axis));
                }
            }
        }
        let inputs = spec.inputs.iter().map(|it| scope.operand(&it.name, it.dtype, &it.shape));
        let inputs = inputs.collect::<Checked<_>>()?;
        let mut interface = Self { inputs, outputs: Vec::new(), scalars, symbols };

        ensure!(!spec.outputs.is_empty(), "it has no `outputs`");
        for output in &spec.outputs {
            let operand = scope.operand(&output.name, output.dtype, &output.shape)?;
            let from =
                output.from.as_deref().map(|from| interface.origin(&operand, output.access, from));
            let from = from.transpose().map_err(at(format_args!("`{}`: `from`", output.name)))?;
            interface.outputs.push(Output { operand, access: output.access, from });
        }
        let any = Names(scope.integers.iter().map(|name| (name.clone(), Dim::ONE)).collect());
        for PackTensor { name, shape, .. } in interface.operands() {
            if let Some(size) = shape.iter().find(|size| size.symbolic(&any).is_none()) {
                let size = size.text();
                return Err(format!(
                    "`{name}`: `shape`: `{size}` may use only + - * / %, cdiv, min and max"
                ));
            }
        }
        Ok(interface)
    }

    fn origin(&self, output: &PackTensor, access: Access, from: &str) -> Checked<usize> {
        let index = self.inputs.iter().position(|input| input.name == from);
        let index = index.ok_or_else(|| format!("there is no input `{from}`"))?;
        let input = &self.inputs[index];
        ensure!(access != Access::Write, "it needs the access `read_write` or `atomic`");
        ensure!(self.updater(index).is_none(), "another output starts as `{from}` too");
        let alike = input.dtype == output.dtype && input.shape.len() == output.shape.len();
        ensure!(alike, "`{from}` has another type or rank");
        Ok(index)
    }

    /// The inputs, then the outputs.
    pub fn operands(&self) -> impl Iterator<Item = &PackTensor> {
        self.inputs.iter().chain(self.outputs.iter().map(|output| &output.operand))
    }

    /// The operand number of the output that updates an input in place.
    pub fn updater(&self, input: usize) -> Option<usize> {
        Some(self.inputs.len() + self.outputs.iter().position(|it| it.from == Some(input))?)
    }

    /// Gives the symbols and the integer scalars their values, and the outputs their shapes. Sizes
    /// that may yet turn out equal are let through, to be checked when they are numbers.
    pub fn bind(
        &self,
        values: &[Option<Literal>],
        inputs: &[(DType, Vec<Dim>)],
    ) -> Checked<(Names<Dim>, Vec<Vec<Dim>>)> {
        let wanted = self.inputs.len();
        let given = inputs.len();
        ensure!(wanted == given, "it takes {wanted} inputs, not {given}");
        for (input, (dtype, shape)) in self.inputs.iter().zip(inputs) {
            let name = &input.name;
            let rank = input.shape.len();
            ensure!(input.dtype == *dtype, "input `{name}` must be {}, not {dtype}", input.dtype);
            ensure!(
                rank == shape.len(),
                "input `{name}` must have rank {rank}, but its shape is {}",
                show_shape(shape)
            );
        }
        let mut names = Names(Vec::new());
        for (Scalar { name, .. }, value) in self.scalars.iter().zip(values) {
            if let Literal::Int(value) = value.ok_or_else(|| format!("`{name}` has no value"))? {
                names.add(name, value.into());
            }
        }
        for (name, (input, axis)) in &self.symbols.0 {
            names.add(name, inputs[*input].1[*axis].clone());
        }
        let size = |operand: &PackTensor, size: &Expr| {
            let name = &operand.name;
            let text = size.text();
            let dim = size.symbolic(&names).filter(|dim| !dim.overflowed());
            let dim = dim.ok_or_else(|| {
                format!("the size `{text}` of `{name}` overflows or divides by zero")
            })?;
            ensure!(
                dim.constant().is_none_or(|it| it >= 0),
                "the size `{text}` of `{name}` is {dim}"
            );
            Ok(dim)
        };
        let differ = |a: &Dim, b: &Dim| (a - b).constant().is_some_and(|gap| gap != 0);
        for (input, (_, shape)) in self.inputs.iter().zip(inputs) {
            for (axis, (expr, actual)) in input.shape.iter().zip(shape).enumerate() {
                let name = &input.name;
                let text = expr.text();
                let expected = size(input, expr)?;
                if differ(&expected, actual) {
                    return Err(match self.symbols.get(text) {
                        Some((first, _)) => format!(
                            "input `{name}` has {actual} along `{text}`, but `{}` has {expected}",
                            self.inputs[*first].name
                        ),
                        None => format!(
                            "input `{name}` has {actual} along axis {axis}, but needs {expected} (`{text}`)"
                        ),
                    });
                }
            }
        }
        let shape = |Output { operand, from, .. }: &Output| {
            let shape = operand.shape.iter().map(|expr| size(operand, expr));
            let shape = shape.collect::<Checked<Vec<_>>>()?;
            let Some(from) = *from else { return Ok(shape) };
            let name = &operand.name;
            let origin = &inputs[from].1;
            let same = !shape.iter().zip(origin).any(|(a, b)| differ(a, b));
            ensure!(
                same,
                "`{name}` has the shape {}, but starts as `{}`, which has {}",
                show_shape(&shape),
                self.inputs[from].name,
                show_shape(origin)
            );
            Ok(origin.clone())
        };
        let shapes = self.outputs.iter().map(shape).collect::<Checked<_>>()?;
        Ok((names, shapes))
    }
}
