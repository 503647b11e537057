//! Reads a module's declarations.

use std::collections::HashMap;

use super::body::Builder;
use super::lanes::{Register, SINK};
use super::lex::Tokens;
use super::types::Type;
use super::{Module, Preset, Result};

#[derive(Clone, Copy)]
pub enum Symbol {
    /// A register. It takes room only once it is used.
    Register(Option<Register>),
    /// The same, for one that is declared `.pred`.
    Predicate(Option<Register>),
    Preset(Preset),
    /// Shared memory that has not been placed yet.
    Shared {
        bytes: u32,
        alignment: u32,
    },
    /// The shared memory whose size the launch gives.
    DynamicShared {
        alignment: u32,
    },
}

pub type Scope = HashMap<String, Symbol>;

pub struct Declaration<'a> {
    pub name: &'a str,
    element: Type,
    pub alignment: u32,
    pub bytes: u32,
}

/// A function that kernels call.
pub struct Function<'a> {
    /// The names of its results, and then of its arguments.
    pub parameters: Vec<&'a str>,
    /// What follows its opening brace.
    pub body: Tokens<'a>,
}

pub fn parse(text: &str) -> Result<Module> {
    let t = &mut Tokens::new(text);
    t.expect(".version")?;
    let version = t.next()?.split_once('.').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let version = version.ok_or_else(|| t.invalid("malformed version"))?;
    t.expect(".target")?;
    let target = t.next()?.trim_matches(|c: char| !c.is_ascii_digit()).parse();
    let target = target.map_err(|_| t.invalid("malformed target"))?;
    t.skip_line();

    let mut module = Module { version, target, variables: Vec::new(), kernels: Vec::new() };
    let mut globals = special_registers();
    let mut entries = Vec::new();
    let mut functions = HashMap::new();
    while !t.peek().is_empty() {
        match t.next()? {
            ".address_size" => t.expect("64")?,
            ".file" => t.skip_line(),
            ".visible" | ".weak" | ".extern" => {}
            ".section" => while t.next()? != "}" {},
            ".entry" => entries.extend(t.definition()?),
            ".shared" => globals.extend([shared(t)?]),
            ".global" | ".const" => {
                let Declaration { name, element, bytes, .. } = declaration(t)?;
                let values = match t.eat("=") {
                    true if t.eat("{") => t.list("}", Tokens::number)?,
                    true => vec![t.number()?],
                    false => Vec::new(),
                };
                t.expect(";")?;
                let encode = |value: u64| value.to_le_bytes().into_iter().take(element.bytes());
                let mut contents: Vec<u8> = values.into_iter().flat_map(encode).collect();
                contents.resize(contents.len().max(bytes as usize), 0);
                globals
                    .insert(name.into(), Symbol::Preset(Preset::Variable(module.variables.len())));
                module.variables.push(contents);
            }
            ".func" => functions.extend(t.definition()?.map(function).transpose()?),
            other => return Err(t.invalid(format!("unexpected `{other}`"))),
        }
    }
    for mut entry in entries {
        module.kernels.push(Builder::new(globals.clone(), &functions, target).entry(&mut entry)?);
    }
    Ok(module)
}

fn special_registers() -> Scope {
    let mut presets =
        vec![("%laneid".into(), Preset::Lane), ("WARP_SZ".into(), Preset::Constant(32))];
    for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
        presets.extend([
            (format!("%tid.{name}"), Preset::Thread(axis)),
            (format!("%ntid.{name}"), Preset::BlockSize(axis)),
            (format!("%ctaid.{name}"), Preset::Block(axis)),
            (format!("%nctaid.{name}"), Preset::GridSize(axis)),
        ]);
    }
    let sink = ("_".into(), Symbol::Register(Some(SINK)));
    presets.into_iter().map(|(name, preset)| (name, Symbol::Preset(preset))).chain([sink]).collect()
}

/// What follows a state space: `.align 4 .b8 name[16]`.
pub fn declaration<'a>(t: &mut Tokens<'a>) -> Result<Declaration<'a>> {
    let alignment = if t.eat(".align") { t.size()? } else { 1 };
    let word = t.next()?;
    let element = word.strip_prefix('.').and_then(Type::parse);
    let element = element.ok_or_else(|| t.unsupported(format!("the type `{word}`")))?;
    if t.eat(".ptr") {
        t.eat(".global");
        if t.eat(".align") {
            t.size()?;
        }
    }
    let name = t.next()?;
    let mut bytes = element.bytes() as u32;
    let alignment = alignment.max(bytes);
    while t.eat("[") {
        bytes = bytes.saturating_mul(t.list("]", Tokens::size)?.pop().unwrap_or(0));
    }
    Ok(Declaration { name, element, alignment, bytes })
}

pub fn shared(t: &mut Tokens) -> Result<(String, Symbol)> {
    let Declaration { name, alignment, bytes, .. } = declaration(t)?;
    t.expect(";")?;
    let dynamic = Symbol::DynamicShared { alignment };
    Ok((name.into(), if bytes == 0 { dynamic } else { Symbol::Shared { bytes, alignment } }))
}

/// A list of parameters in parentheses, if there is one.
pub fn parameters<'a>(t: &mut Tokens<'a>) -> Result<Vec<Declaration<'a>>> {
    if !t.eat("(") {
        return Ok(Vec::new());
    }
    t.list(")", |t| match t.next()? {
        ".param" => declaration(t),
        other => Err(t.unsupported(format!("a parameter in `{other}`"))),
    })
}

/// What follows `.func`.
fn function(mut t: Tokens<'_>) -> Result<(&str, Function<'_>)> {
    let results = parameters(&mut t)?;
    let name = t.next()?;
    let arguments = parameters(&mut t)?;
    t.eat(".noreturn");
    t.expect("{")?;
    let parameters = results.iter().chain(&arguments).map(|it| it.name).collect();
    Ok((name, Function { parameters, body: t }))
}
