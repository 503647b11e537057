use streamloom_graph::{DType, Literal};

use crate::{Result, invalid, proto, tensor, unsupported};

/// A node's attributes that have not been accounted for yet.
pub(crate) struct Attributes(Vec<proto::Attribute>);

impl Attributes {
    pub fn new(attributes: Vec<proto::Attribute>) -> Self {
        Self(attributes)
    }

    fn take(&mut self, name: &str, kind: i32, what: &str) -> Result<Option<proto::Attribute>> {
        let Some(position) = self.0.iter().position(|attribute| attribute.name == name) else {
            return Ok(None);
        };
        let attribute = self.0.swap_remove(position);
        if attribute.kind != kind {
            invalid!("attribute `{name}` must be {what}");
        }
        Ok(Some(attribute))
    }

    pub fn float(&mut self, name: &str) -> Result<Option<f64>> {
        Ok(self.take(name, 1, "a float")?.map(|attribute| attribute.float.into()))
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name, 2, "an integer")?.map(|attribute| attribute.int))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name)?.map_or(default, |value| value != 0))
    }

    /// An element type. The code 0 stands for none.
    pub fn dtype(&mut self, name: &str) -> Result<Option<DType>> {
        self.int(name)?.filter(|code| *code != 0).map(tensor::dtype).transpose()
    }

    pub fn string(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self
            .take(name, 3, "a string")?
            .map(|attribute| String::from_utf8_lossy(&attribute.string).into()))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Box<proto::Tensor>>> {
        Ok(self.take(name, 4, "a tensor")?.map(|attribute| attribute.tensor.unwrap_or_default()))
    }

    pub fn graph(&mut self, name: &str) -> Result<Option<Box<proto::Graph>>> {
        Ok(self.take(name, 5, "a graph")?.map(|attribute| attribute.graph.unwrap_or_default()))
    }

    /// Every attribute that is a single number.
    pub fn numbers(&mut self) -> Vec<(String, Literal)> {
        let numbers = self.0.extract_if(.., |attribute| matches!(attribute.kind, 1 | 2));
        numbers
            .map(|it| {
                (
                    it.name,
                    if it.kind == 1 {
                        Literal::float(it.float.into())
                    } else {
                        Literal::Int(it.int)
                    },
                )
            })
            .collect()
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<Vec<f32>>> {
        Ok(self.take(name, 6, "a list of floats")?.map(|attribute| attribute.floats))
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.take(name, 7, "a list of integers")?.map(|attribute| attribute.ints))
    }

    pub fn strings(&mut self, name: &str) -> Result<Option<Vec<String>>> {
        let list = self.take(name, 8, "a list of strings")?.map(|attribute| attribute.strings);
        Ok(list.map(|list| list.iter().map(|it| String::from_utf8_lossy(it).into()).collect()))
    }

    pub fn sparse_tensor(&mut self, name: &str) -> Result<Option<Box<proto::SparseTensor>>> {
        let attribute = self.take(name, 11, "a sparse tensor")?;
        Ok(attribute.map(|attribute| attribute.sparse.unwrap_or_default()))
    }

    /// Adds one, for an operator that is part of another.
    pub fn add_float(&mut self, name: &str, float: f32) {
        self.0.push(proto::Attribute { name: name.into(), kind: 1, float, ..Default::default() });
    }

    /// Accounts for an attribute that cannot change the result.
    pub fn ignore(&mut self, name: &str) {
        self.0.retain(|attribute| attribute.name != name);
    }

    /// Fails if any attribute is left, since it might change the result.
    pub fn finish(self) -> Result<()> {
        match self.0.first() {
            Some(attribute) => unsupported!("attribute `{}` is not supported", attribute.name),
            None => Ok(()),
        }
    }
}

/// An attribute that the standard requires.
pub(crate) fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| crate::Error::Invalid(format!("attribute `{name}` is missing")))
}
