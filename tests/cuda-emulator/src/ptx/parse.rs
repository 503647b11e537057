//! Reads a module's declarations and statements, and resolves their names.

use std::collections::HashMap;

use super::decode::{Operand, decode};
use super::lanes::{Register, SINK};
use super::lex::Tokens;
use super::types::Type;
use super::{Instruction, Kernel, Module, Operation, Preset, Result};
use crate::config::{MAX_LOCAL, MAX_PARAMETER_BYTES, MAX_SHARED};

#[derive(Clone, Copy)]
enum Symbol {
    /// A register. It takes room only once it is used.
    Register(Option<Register>),
    Preset(Preset),
    /// Shared memory that has not been placed yet.
    Shared {
        bytes: u32,
        alignment: u32,
    },
}

type Scope = HashMap<String, Symbol>;

struct Declaration<'a> {
    name: &'a str,
    element: Type,
    alignment: u32,
    bytes: u32,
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
    while !t.peek().is_empty() {
        match t.next()? {
            ".address_size" => t.expect("64")?,
            ".file" => t.skip_line(),
            ".visible" | ".weak" | ".extern" => {}
            ".section" => while t.next()? != "}" {},
            ".entry" => module.kernels.push(Builder::new(globals.clone()).entry(t)?),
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
            ".func" => return Err(t.unsupported("a function that is not inlined")),
            other => return Err(t.invalid(format!("unexpected `{other}`"))),
        }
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
fn declaration<'a>(t: &mut Tokens<'a>) -> Result<Declaration<'a>> {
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

fn shared(t: &mut Tokens) -> Result<(String, Symbol)> {
    let Declaration { name, alignment, bytes, .. } = declaration(t)?;
    t.expect(";")?;
    let dynamic = Symbol::Preset(Preset::DynamicShared);
    Ok((name.into(), if bytes == 0 { dynamic } else { Symbol::Shared { bytes, alignment } }))
}

/// Takes room at the end of a space of `used` bytes, and returns where it starts.
fn place(used: &mut u32, bytes: u32, alignment: u32) -> u32 {
    let start = used.checked_next_multiple_of(alignment).unwrap_or(u32::MAX);
    *used = start.saturating_add(bytes);
    start
}

struct Builder {
    kernel: Kernel,
    /// Innermost last.
    scopes: Vec<Scope>,
    presets: HashMap<Preset, Register>,
}

impl Builder {
    fn new(globals: Scope) -> Self {
        let kernel = Kernel { registers: SINK.0 as usize + 1, ..Kernel::default() };
        Self { kernel, scopes: vec![globals], presets: HashMap::new() }
    }

    fn entry(mut self, t: &mut Tokens) -> Result<Kernel> {
        self.kernel.name = t.next()?.into();
        t.expect("(")?;
        let mut parameter_bytes = 0;
        for parameter in t.list(")", |t| t.expect(".param").and_then(|()| declaration(t)))? {
            let start = place(&mut parameter_bytes, parameter.bytes, parameter.alignment);
            self.kernel.parameters.push(start as usize..parameter_bytes as usize);
            self.define(parameter.name.into(), Symbol::Preset(Preset::Constant(start.into())));
        }
        while !t.eat("{") {
            let directive = t.next()?;
            let mut sizes = [t.size()?, 1, 1];
            for size in &mut sizes[1..] {
                *size = if t.eat(",") { t.size()? } else { 1 };
            }
            match directive {
                ".maxntid" => {
                    self.kernel.max_threads = sizes.into_iter().reduce(u32::saturating_mul)
                }
                ".reqntid" => self.kernel.required_block = Some(sizes),
                ".minnctapersm" | ".maxnreg" => {}
                _ => return Err(t.unsupported(format!("the directive `{directive}`"))),
            }
        }
        self.body(t)?;
        for (what, used, limit) in [
            ("shared memory", self.kernel.shared_bytes, MAX_SHARED),
            ("local memory", self.kernel.local_bytes, MAX_LOCAL),
            ("parameters", parameter_bytes, MAX_PARAMETER_BYTES),
        ] {
            if used > limit {
                return Err(
                    t.invalid(format!("{used} bytes of {what} exceed the limit of {limit}"))
                );
            }
        }
        self.kernel.presets = self.presets.into_iter().map(|(preset, r)| (r, preset)).collect();
        Ok(self.kernel)
    }

    fn body(&mut self, t: &mut Tokens) -> Result<()> {
        let (mut labels, mut branches) = (HashMap::new(), Vec::new());
        self.scopes.push(Scope::new());
        while self.scopes.len() > 1 {
            let mut guard = None;
            if t.eat("@") {
                let wanted = !t.eat("!");
                guard = Some((self.value(t)?, wanted));
            }
            match t.next()? {
                "{" => self.scopes.push(Scope::new()),
                "}" => drop(self.scopes.pop()),
                ".loc" | ".pragma" => t.skip_line(),
                word if word == ".reg" || word.starts_with(".reg.") => {
                    if word == ".reg" {
                        t.next()?;
                    }
                    self.declare_registers(t)?;
                }
                ".shared" => {
                    let (name, symbol) = shared(t)?;
                    self.define(name, symbol);
                }
                ".local" => {
                    let Declaration { name, alignment, bytes, .. } = declaration(t)?;
                    t.expect(";")?;
                    let start = place(&mut self.kernel.local_bytes, bytes, alignment);
                    self.define(name.into(), Symbol::Preset(Preset::Constant(start.into())));
                }
                word if word.starts_with('.') => {
                    return Err(t.unsupported(format!("the directive `{word}`")));
                }
                label if t.eat(":") => {
                    if labels.insert(label, self.kernel.code.len()).is_some() || t.peek() == ":" {
                        return Err(t.unsupported(format!("the label or qualifier `{label}:`")));
                    }
                }
                "bra" | "bra.uni" => {
                    branches.push((self.kernel.code.len(), t.next()?));
                    t.expect(";")?;
                    self.push(guard, Operation::Branch(0), t);
                }
                opcode => {
                    let operands = self.operands(t)?;
                    let operation = decode(opcode, &operands)
                        .ok_or_else(|| t.unsupported(format!("the instruction `{opcode}`")))?;
                    self.push(guard, operation, t);
                }
            }
        }
        self.push(None, Operation::Exit, t);
        for (position, label) in branches {
            let target =
                labels.get(label).ok_or_else(|| t.invalid(format!("no label `{label}`")))?;
            self.kernel.code[position].operation = Operation::Branch(*target);
        }
        Ok(())
    }

    fn push(&mut self, guard: Option<(Register, bool)>, operation: Operation, t: &Tokens) {
        if let Operation::Memory(transfer) = &operation {
            self.kernel.narrow_shared |= transfer.may_split_shared_word();
        }
        self.kernel.code.push(Instruction { guard, operation, line: t.line });
    }

    fn declare_registers(&mut self, t: &mut Tokens) -> Result<()> {
        let names = t.list(";", |t| {
            let name = t.next()?;
            let count = if t.eat("<") { t.list(">", Tokens::size)?.pop() } else { None };
            Ok(match count {
                Some(count) => (0..count).map(|index| format!("{name}{index}")).collect(),
                None => vec![name.to_owned()],
            })
        })?;
        names.into_iter().flatten().for_each(|name| self.define(name, Symbol::Register(None)));
        Ok(())
    }

    fn define(&mut self, name: String, symbol: Symbol) {
        self.scopes.last_mut().expect("the module's scope stays").insert(name, symbol);
    }

    fn operands(&mut self, t: &mut Tokens) -> Result<Vec<Operand>> {
        let mut operands = Vec::new();
        while !t.eat(";") {
            if !operands.is_empty() {
                t.expect(",")?;
            }
            operands.push(if t.eat("[") {
                let base = self.value(t)?;
                let offset = if t.eat("+") { t.number()? } else { 0 };
                t.expect("]")?;
                Operand::Address(base, offset)
            } else if t.eat("{") {
                let mut elements = vec![self.value(t)?];
                while t.eat(",") {
                    elements.push(self.value(t)?);
                }
                t.expect("}")?;
                Operand::Vector(elements)
            } else {
                let first = self.value(t)?;
                if t.eat("|") {
                    Operand::Pair(first, self.value(t)?)
                } else {
                    Operand::Value(first)
                }
            });
        }
        Ok(operands)
    }

    fn value(&mut self, t: &mut Tokens) -> Result<Register> {
        if t.peek().starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
            return Ok(self.preset(Preset::Constant(t.number()?)));
        }
        let name = t.next()?;
        let symbol = self.scopes.iter_mut().rev().find_map(|scope| scope.get_mut(name));
        let symbol = symbol.ok_or_else(|| t.unsupported(format!("the operand `{name}`")))?;
        let preset = match symbol {
            Symbol::Register(register) => {
                return Ok(*register.get_or_insert_with(|| self.kernel.new_register()));
            }
            Symbol::Preset(preset) => *preset,
            Symbol::Shared { bytes, alignment } => {
                let start = place(&mut self.kernel.shared_bytes, *bytes, *alignment);
                *symbol = Symbol::Preset(Preset::Constant(start.into()));
                Preset::Constant(start.into())
            }
        };
        Ok(self.preset(preset))
    }

    fn preset(&mut self, preset: Preset) -> Register {
        *self.presets.entry(preset).or_insert_with(|| self.kernel.new_register())
    }
}

impl Kernel {
    fn new_register(&mut self) -> Register {
        self.registers += 1;
        Register(self.registers as u32 - 1)
    }
}
