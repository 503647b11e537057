//! Reads a kernel's statements, and resolves their names. A function that it calls is inlined.

use std::collections::HashMap;

use super::decode::{Known, Operand, decode};
use super::lanes::{CARRY, Register};
use super::lex::Tokens;
use super::parse::{Declaration, Function, Scope, Symbol, declaration, parameters, shared};
use super::{Instruction, Kernel, LOCAL_WINDOW, Operation, Preset, Result, target};
use crate::config::{MAX_LOCAL, MAX_PARAMETER_BYTES, MAX_SHARED};

/// Stands for the end of a body among its labels.
const END: &str = "}";

type Guard = Option<(Register, bool)>;

/// Takes room at the end of a space of `used` bytes, and returns where it starts.
fn place(used: &mut u32, bytes: u32, alignment: u32) -> u32 {
    let start = used.checked_next_multiple_of(alignment).unwrap_or(u32::MAX);
    *used = start.saturating_add(bytes);
    start
}

pub struct Builder<'a> {
    kernel: Kernel,
    /// The module's first, and the innermost last.
    scopes: Vec<Scope>,
    presets: HashMap<Preset, Register>,
    known: Known,
    /// The module's compute capability.
    target: u32,
    functions: &'a HashMap<&'a str, Function<'a>>,
    /// The functions that are being inlined.
    calls: Vec<&'a str>,
}

impl<'a> Builder<'a> {
    pub fn new(globals: Scope, functions: &'a HashMap<&'a str, Function<'a>>, target: u32) -> Self {
        let kernel = Kernel {
            registers: CARRY.0 as usize + 1,
            shared_grain: 4,
            dynamic_shared_alignment: 16,
            ..Kernel::default()
        };
        Self {
            kernel,
            scopes: vec![globals],
            presets: HashMap::new(),
            known: Known::default(),
            target,
            functions,
            calls: Vec::new(),
        }
    }

    pub fn entry(mut self, t: &mut Tokens<'a>) -> Result<Kernel> {
        self.kernel.name = t.next()?.into();
        let mut parameter_bytes = 0;
        for parameter in parameters(t)? {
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
        self.body(t, Scope::new())?;
        self.push(None, Operation::Exit, t);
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

    fn body(&mut self, t: &mut Tokens<'a>, scope: Scope) -> Result<()> {
        let mut labels = HashMap::new();
        let mut branches = Vec::new();
        self.scopes.push(scope);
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
                    let ty = if word == ".reg" { t.next()? } else { word };
                    let symbol = match ty.ends_with(".pred") {
                        true => Symbol::Predicate(None),
                        false => Symbol::Register(None),
                    };
                    self.declare_registers(symbol, t)?;
                }
                ".shared" if self.calls.is_empty() => {
                    let (name, symbol) = shared(t)?;
                    self.define(name, symbol);
                }
                // What a call passes lies in local memory too, and its address says so.
                space @ (".local" | ".param") => {
                    let Declaration { name, alignment, bytes, .. } = declaration(t)?;
                    t.expect(";")?;
                    let start = place(&mut self.kernel.local_bytes, bytes, alignment);
                    let window = if space == ".param" { LOCAL_WINDOW } else { 0 };
                    let address = Preset::Constant(window + u64::from(start));
                    self.define(name.into(), Symbol::Preset(address));
                }
                word if word.starts_with('.') => {
                    return Err(t.unsupported(format!("the directive `{word}`")));
                }
                label if t.eat(":") => {
                    if labels.insert(label, self.kernel.code.len()).is_some() {
                        return Err(t.unsupported(format!("a second label `{label}`")));
                    }
                }
                "bra" | "bra.uni" => {
                    branches.push((self.kernel.code.len(), t.next()?));
                    t.expect(";")?;
                    self.push(guard, Operation::Branch(0), t);
                }
                "ret" | "ret.uni" if !self.calls.is_empty() => {
                    branches.push((self.kernel.code.len(), END));
                    t.expect(";")?;
                    self.push(guard, Operation::Branch(0), t);
                }
                "call" | "call.uni" => self.call(guard, t)?,
                opcode => {
                    let operands = self.operands(t)?;
                    let needed = target::oldest_with(opcode);
                    if needed > self.target {
                        return Err(t.invalid(format!(
                            "`{opcode}` needs sm_{needed}, and the target is sm_{}",
                            self.target
                        )));
                    }
                    let operation = decode(opcode, &operands, &self.known)
                        .ok_or_else(|| t.unsupported(format!("the instruction `{opcode}`")))?;
                    self.push(guard, operation, t);
                }
            }
        }
        labels.insert(END, self.kernel.code.len());
        for (position, label) in branches {
            let target =
                labels.get(label).ok_or_else(|| t.invalid(format!("no label `{label}`")))?;
            self.kernel.code[position].operation = Operation::Branch(*target);
        }
        Ok(())
    }

    /// What follows `call`: `(results), name, (arguments);`, where either list may be missing.
    fn call(&mut self, guard: Guard, t: &mut Tokens<'a>) -> Result<()> {
        let mut passed = Vec::new();
        if t.eat("(") {
            passed = t.list(")", Tokens::next)?;
            t.expect(",")?;
        }
        let name = t.next()?;
        let function = self.functions.get(name).filter(|_| !self.calls.contains(&name));
        let function = function
            .ok_or_else(|| t.unsupported(format!("a recursive or external call of `{name}`")))?;
        if t.eat(",") {
            t.expect("(")?;
            passed.extend(t.list(")", Tokens::next)?);
        }
        t.expect(";")?;
        if passed.len() != function.parameters.len() {
            return Err(t.invalid(format!("the call does not match `{name}`")));
        }
        let bind = |(formal, actual): (&&str, &str)| match self
            .scopes
            .iter()
            .rev()
            .find_map(|scope| scope.get(actual))
        {
            Some(symbol @ Symbol::Preset(_)) => Ok((formal.to_string(), *symbol)),
            _ => Err(t.unsupported(format!("the argument `{actual}`"))),
        };
        let scope = function.parameters.iter().zip(passed).map(bind).collect::<Result<_>>()?;

        let skip = guard.map(|(predicate, wanted)| {
            self.push(Some((predicate, !wanted)), Operation::Branch(0), t);
            self.kernel.code.len() - 1
        });
        let callers = self.scopes.split_off(1);
        self.calls.push(name);
        self.body(&mut function.body.clone(), scope)?;
        self.calls.pop();
        self.scopes.extend(callers);
        if let Some(skip) = skip {
            self.kernel.code[skip].operation = Operation::Branch(self.kernel.code.len());
        }
        Ok(())
    }

    fn push(&mut self, guard: Guard, operation: Operation, t: &Tokens) {
        if let Operation::Memory(transfer) = &operation
            && transfer.may_be_shared()
        {
            self.kernel.shared_grain = self.kernel.shared_grain.min(transfer.len());
        }
        self.kernel.code.push(Instruction { guard, operation, line: t.line });
    }

    fn declare_registers(&mut self, symbol: Symbol, t: &mut Tokens) -> Result<()> {
        let names = t.list(";", |t| {
            let name = t.next()?;
            let count = if t.eat("<") { t.list(">", Tokens::size)?.pop() } else { None };
            Ok(match count {
                Some(count) => (0..count).map(|index| format!("{name}{index}")).collect(),
                None => vec![name.to_owned()],
            })
        })?;
        names.into_iter().flatten().for_each(|name| self.define(name, symbol));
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
            Symbol::Predicate(register) => {
                let register = *register.get_or_insert_with(|| self.kernel.new_register());
                self.known.predicates.insert(register);
                return Ok(register);
            }
            Symbol::Preset(preset) => *preset,
            Symbol::DynamicShared { alignment } => {
                let strictest = &mut self.kernel.dynamic_shared_alignment;
                *strictest = (*strictest).max(*alignment);
                Preset::DynamicShared
            }
            Symbol::Shared { bytes, alignment } => {
                let start = place(&mut self.kernel.shared_bytes, *bytes, *alignment);
                *symbol = Symbol::Preset(Preset::Constant(start.into()));
                Preset::Constant(start.into())
            }
        };
        Ok(self.preset(preset))
    }

    fn preset(&mut self, preset: Preset) -> Register {
        let register = *self.presets.entry(preset).or_insert_with(|| self.kernel.new_register());
        if let Preset::Constant(value) = preset {
            self.known.constants.insert(register, value);
        }
        register
    }
}

impl Kernel {
    fn new_register(&mut self) -> Register {
        self.registers += 1;
        Register(self.registers as u32 - 1)
    }
}
