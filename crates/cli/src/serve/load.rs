//! Loads and warms the models that are to be served.

use anyhow::{Result, anyhow, bail};
use streamloom::graph::Dim;
use streamloom::{DeviceClass, Error, ErrorKind, Precompiled, Session, SessionBuilder, SizeRanges};

use super::folder::Source;
use crate::args::read_precompiled;
use crate::progress;

/// A model's session, with the sizes of any precompiled kernels.
pub struct Loaded {
    pub session: Session,
    built_for: Option<SizeRanges>,
}

/// Off a GPU, the sessions get `default_budget`, if that is given. A GPU refuses an allocation that it has no room
/// for, but the host grants it, and kills the process later.
pub fn all(
    mut builder: SessionBuilder,
    sources: &[Source],
    default_budget: Option<u64>,
) -> Result<Vec<Result<Loaded>>> {
    let read = |source: &Source| source.precompiled.as_deref().map(read_precompiled).transpose();
    let files = Vec::from_iter(sources.iter().map(read));
    let file_of = |at: usize| files[at].as_ref().ok().cloned().flatten();
    let any_file = (0..sources.len()).find_map(file_of);
    let with_file = |builder: SessionBuilder, file: Option<Precompiled>| {
        file.into_iter().fold(builder, SessionBuilder::precompiled)
    };
    let mut is_by_default = false;
    if let Some(bytes) = default_budget
        && with_file(builder.clone(), any_file).device_info()?.class != DeviceClass::Gpu
    {
        builder = builder.memory_budget(bytes);
        is_by_default = true;
    }

    let import = |at: usize| match (&sources[at].file, &files[at]) {
        (Err(why), _) => Err(Error::new(ErrorKind::Invalid, format!("{why:#}"))),
        (_, Err(why)) => Err(why.clone()),
        (Ok(path), _) => builder.import(path),
    };
    let sessions = progress::during("loading", || match sources {
        // Alone, it can also pass over a GPU that lacks a type which it needs.
        [_] => Ok(vec![
            import(0).and_then(|graph| with_file(builder.clone(), file_of(0)).build(graph)),
        ]),
        _ => builder.build_together((0..sources.len()).map(|at| (move || import(at), file_of(at)))),
    })?;
    let loaded = |(at, session): (usize, Result<Session, Error>)| match session {
        Ok(session) => Ok(Loaded { session, built_for: file_of(at).map(|it| it.sizes().clone()) }),
        Err(error) if error.kind() == ErrorKind::OutOfMemory && is_by_default => {
            bail!(
                "{error}; that follows from the memory that is free, and --memory-budget overrides it"
            )
        }
        Err(error) => Err(error.into()),
    };
    Ok(sessions.into_iter().enumerate().map(loaded).collect())
}

/// Fails if no model has one of the `sizes`.
pub fn check_names(sizes: &SizeRanges, models: &[Result<Loaded>]) -> Result<()> {
    let mut known = Vec::from_iter(models.iter().flatten().flat_map(Loaded::size_names));
    known.sort_unstable();
    known.dedup();
    match sizes.iter().find(|(name, _)| !known.contains(name)) {
        // It may be that of a model which has failed.
        Some((name, _)) if models.iter().all(Result::is_ok) => {
            let known = Vec::from_iter(known.iter().map(|name| format!("`{name}`"))).join(", ");
            let known = if known.is_empty() {
                "the inputs have fixed shapes".into()
            } else {
                format!("there are {known}")
            };
            Err(anyhow!("there is no size called `{name}`; {known}"))
        }
        _ => Ok(()),
    }
}

impl Loaded {
    fn size_names(&self) -> impl Iterator<Item = &str> {
        let dims = self.session.inputs().iter().flat_map(|port| &port.shape);
        dims.filter_map(Dim::symbol).map(|symbol| symbol.name())
    }

    /// Prepares those of the `asked` sizes that it has, or else those of its precompiled kernels, or else its one
    /// shape, if that is fixed.
    pub fn warm(&self, name: &str, asked: &SizeRanges) -> Result<()> {
        let own = asked.iter().filter(|(name, _)| self.size_names().any(|own| own == *name));
        let own = own.fold(SizeRanges::new(), |all, (name, range)| all.with(name, range));
        let prepare = |sizes| {
            progress::counting(&format!("preparing {name}"), |report| {
                self.session.prepare_reporting(sizes, report)
            })
        };
        if let Some(sizes) =
            Some(&own).filter(|own| **own != SizeRanges::new()).or(self.built_for.as_ref())
        {
            return Ok(prepare(sizes)?);
        }
        let is_fixed = self.size_names().next().is_none()
            && self.session.inputs().iter().all(|it| !it.any_rank);
        // Nobody asked for this, so it is the requests that fail, as they would without it.
        if is_fixed && let Err(error) = prepare(&own) {
            eprintln!("warning: `{name}` cannot be prepared: {error}");
        }
        Ok(())
    }
}
