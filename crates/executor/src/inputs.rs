//! Matches what a caller names to a graph's inputs.

use streamloom_graph::{DType, Given, Port, Shapes, Signature};

use crate::{Error, ErrorKind, Result};

/// Puts things that are named after a graph's inputs in the order of those inputs, each with its port.
/// The optional inputs that are among them come last.
pub fn arrange<T>(
    signature: &Signature,
    named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
) -> Result<Vec<(&Port, T)>> {
    let required = &signature.inputs;
    let ports = || required.iter().chain(&signature.optional_inputs);
    let refuse = |fault: String| {
        let takes: Vec<String> = required.iter().map(ToString::to_string).collect();
        let takes = if takes.is_empty() { "no inputs".into() } else { takes.join(", ") };
        Error::new(ErrorKind::Invalid, format!("{fault}; the model takes {takes}"))
    };
    let mut found: Vec<Option<T>> = ports().map(|_| None).collect();
    let mut next = 0;
    for (name, value) in named {
        let name = name.as_ref();
        // Names mostly come in the model's order, and a decoder has dozens.
        let follows = required.get(next).is_some_and(|port| port.name == name);
        let position =
            follows.then_some(next).or_else(|| ports().position(|port| port.name == name));
        let position =
            position.ok_or_else(|| refuse(format!("there is no input called `{name}`")))?;
        next = position + 1;
        if found[position].replace(value).is_some() {
            return Err(refuse(format!("input `{name}` is given twice")));
        }
    }
    if let Some((port, _)) = required.iter().zip(&found).find(|(_, value)| value.is_none()) {
        return Err(refuse(format!("input `{}` is missing", port.name)));
    }
    Ok(ports().zip(found).filter_map(|(port, value)| Some((port, value?))).collect())
}

/// As [`arrange`], where only the graph as it was loaded can run.
pub(crate) fn arrange_required<T>(
    signature: &Signature,
    named: impl IntoIterator<Item = (impl AsRef<str>, T)>,
) -> Result<Vec<T>> {
    let arranged = arrange(signature, named)?;
    if let Some((port, _)) = arranged.get(signature.inputs.len()) {
        let message = format!("only a session can take the optional input `{}`", port.name);
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok(arranged.into_iter().map(|(_, value)| value).collect())
}

pub(crate) fn check_type(port: &Port, given: DType) -> Result<()> {
    if given == port.dtype {
        return Ok(());
    }
    let message = format!("input `{}` is {given}, but the model takes {}", port.name, port.dtype);
    Err(Error::new(ErrorKind::Invalid, message))
}

pub(crate) fn borrowed(shapes: &Shapes) -> Vec<(&str, &[usize])> {
    shapes.iter().map(|(name, shape)| (name.as_str(), &shape[..])).collect()
}

/// Does `work` for each of the `shapes`. A range may hold some that the model refuses, such as an image that is too
/// small. That is an error only if it refuses them all.
pub(crate) fn for_each_valid(
    shapes: &[Shapes],
    mut work: impl FnMut(&Given) -> Result<()>,
) -> Result<()> {
    let mut refusals = 0;
    for one in shapes {
        match work(&borrowed(one)) {
            Err(error) if error.kind() == ErrorKind::Invalid && refusals + 1 < shapes.len() => {
                refusals += 1
            }
            result => result?,
        }
    }
    Ok(())
}
