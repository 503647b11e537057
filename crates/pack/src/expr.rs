//! Exact integer expressions, such as `min(cdiv(n, tile), device.max_grid_x)`.

use streamloom_graph::Dim;

use crate::fault::{Checked, ensure};

/// Bounds the recursion of parsing, evaluating and dropping.
const MAX_TOKENS: usize = 256;

/// An expression whose names are all known.
#[derive(Clone, Debug)]
pub(crate) struct Expr {
    text: String,
    root: Node,
}

#[derive(Clone, Debug)]
enum Node {
    Int(i64),
    Name(String),
    NextPowerOfTwo(Box<Node>),
    Binary(Op, Box<[Node; 2]>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    CeilDivide,
    Min,
    Max,
}

const COMPARISON: u8 = 3;
const PREFIX: u8 = 6;

/// Each with its precedence.
const OPERATORS: [(&str, u8, Op); 13] = [
    ("||", 1, Op::Or),
    ("&&", 2, Op::And),
    ("==", COMPARISON, Op::Equal),
    ("!=", COMPARISON, Op::NotEqual),
    ("<=", COMPARISON, Op::LessOrEqual),
    (">=", COMPARISON, Op::GreaterOrEqual),
    ("<", COMPARISON, Op::Less),
    (">", COMPARISON, Op::Greater),
    ("+", 4, Op::Add),
    ("-", 4, Op::Subtract),
    ("*", 5, Op::Multiply),
    ("/", 5, Op::Divide),
    ("%", 5, Op::Remainder),
];

/// What some names stand for.
#[derive(Clone, Debug)]
pub(crate) struct Names<T>(pub Vec<(String, T)>);

impl<T> Names<T> {
    pub fn get(&self, name: &str) -> Option<&T> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    pub fn add(&mut self, name: impl Into<String>, value: T) {
        self.0.push((name.into(), value));
    }
}

pub(crate) fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_identifier_part)
}

pub(crate) fn is_identifier_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

impl Expr {
    pub fn parse(text: &str, scope: &[String]) -> Checked<Self> {
        let mut parser = Parser { rest: text, scope, tokens: 0 };
        let root = parser.binary(0).and_then(|root| parser.expect("").map(|()| root));
        let root = root.map_err(|why| format!("in `{text}`, {why}"))?;
        Ok(Self { text: text.trim().into(), root })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn eval(&self, names: &Names<i64>) -> Checked<i64> {
        self.root.eval(names).map_err(|why| format!("`{}` {why}", self.text))
    }

    /// The expression over a graph's sizes, unless it has more than arithmetic in it.
    pub fn symbolic(&self, names: &Names<Dim>) -> Option<Dim> {
        self.root.symbolic(names)
    }
}

impl Node {
    fn binary(op: Op, a: Self, b: Self) -> Self {
        Self::Binary(op, Box::new([a, b]))
    }

    fn eval(&self, names: &Names<i64>) -> Result<i64, &'static str> {
        // No operation on two 64-bit values overflows 128 bits.
        let wide = |node: &Self| node.eval(names).map(i128::from);
        let value = match self {
            Self::Int(value) => return Ok(*value),
            Self::Name(name) => return names.get(name).copied().ok_or("names what has no value"),
            Self::NextPowerOfTwo(x) => (wide(x)?.max(1) as u128).next_power_of_two() as i128,
            Self::Binary(op, operands) => {
                let a = wide(&operands[0])?;
                let b = || wide(&operands[1]);
                let floor = |a: i128, b: i128| match b {
                    0 => Err("divides by zero"),
                    _ => Ok((a * b.signum()).div_euclid(b.abs())),
                };
                match op {
                    Op::Or => (a != 0 || b()? != 0).into(),
                    Op::And => (a != 0 && b()? != 0).into(),
                    Op::Equal => (a == b()?).into(),
                    Op::NotEqual => (a != b()?).into(),
                    Op::Less => (a < b()?).into(),
                    Op::LessOrEqual => (a <= b()?).into(),
                    Op::Greater => (a > b()?).into(),
                    Op::GreaterOrEqual => (a >= b()?).into(),
                    Op::Add => a + b()?,
                    Op::Subtract => a - b()?,
                    Op::Multiply => a * b()?,
                    Op::Divide => floor(a, b()?)?,
                    Op::Remainder => b().and_then(|b| Ok(a - floor(a, b)? * b))?,
                    Op::CeilDivide => -floor(-a, b()?)?,
                    Op::Min => a.min(b()?),
                    Op::Max => a.max(b()?),
                }
            }
        };
        value.try_into().map_err(|_| "overflows")
    }

    fn symbolic(&self, names: &Names<Dim>) -> Option<Dim> {
        let (op, [a, b]) = match self {
            Self::Int(value) => return Some((*value).into()),
            Self::Name(name) => return names.get(name).cloned(),
            Self::NextPowerOfTwo(_) => return None,
            Self::Binary(op, operands) => (op, &**operands),
        };
        let a = a.symbolic(names)?;
        let b = b.symbolic(names)?;
        Some(match op {
            Op::Add => a + b,
            Op::Subtract => a - b,
            Op::Multiply => a * b,
            Op::Divide => a.floor_div(b),
            Op::Remainder => &a - a.floor_div(&b) * b,
            Op::CeilDivide => Dim::ZERO - (Dim::ZERO - a).floor_div(b),
            Op::Min => a.minimum(b),
            Op::Max => a.maximum(b),
            _ => return None,
        })
    }
}

struct Parser<'a> {
    rest: &'a str,
    scope: &'a [String],
    tokens: usize,
}

impl<'a> Parser<'a> {
    /// The next token, which is empty at the end.
    fn peek(&self) -> &'a str {
        let rest = self.rest.trim_start();
        let word = rest.find(|c| !is_identifier_part(c) && c != '.').unwrap_or(rest.len());
        let operator = OPERATORS.iter().find(|(text, ..)| rest.starts_with(text));
        match (word, operator) {
            (1.., _) => &rest[..word],
            (0, Some((text, ..))) => text,
            (0, None) => &rest[..rest.chars().next().map_or(0, char::len_utf8)],
        }
    }

    fn next(&mut self) -> Checked<&'a str> {
        let token = self.peek();
        self.rest = &self.rest.trim_start()[token.len()..];
        self.tokens += 1;
        ensure!(self.tokens <= MAX_TOKENS, "there are more than {MAX_TOKENS} tokens");
        Ok(token)
    }

    fn expect(&mut self, wanted: &str) -> Checked<()> {
        let found = self.next()?;
        ensure!(found == wanted, "expected {} but found {}", show(wanted), show(found));
        Ok(())
    }

    /// Takes the operators that bind at least as tightly as `least`.
    fn binary(&mut self, least: u8) -> Checked<Node> {
        let mut left = self.operand()?;
        let mut previous = None;
        while let Some(&(_, level, op)) =
            OPERATORS.iter().find(|(text, level, _)| *text == self.peek() && *level >= least)
        {
            let chained = previous.replace(level) == Some(COMPARISON) && level == COMPARISON;
            ensure!(!chained, "comparisons are chained; join them with `&&`");
            self.next()?;
            left = Node::binary(op, left, self.binary(level + 1)?);
        }
        Ok(left)
    }

    fn operand(&mut self) -> Checked<Node> {
        match self.next()? {
            "(" => self.closed_by(")"),
            "-" => Ok(Node::binary(Op::Subtract, Node::Int(0), self.binary(PREFIX)?)),
            "!" => Ok(Node::binary(Op::Equal, Node::Int(0), self.binary(PREFIX)?)),
            number if number.starts_with(|c: char| c.is_ascii_digit()) => number
                .parse()
                .map(Node::Int)
                .map_err(|_| format!("`{number}` is not a 64-bit integer")),
            other if !other.starts_with(is_identifier_part) => {
                Err(format!("expected a value but found {}", show(other)))
            }
            function if self.peek() == "(" => self.call(function),
            name if self.scope.iter().any(|known| known == name) => Ok(Node::Name(name.into())),
            name => Err(format!(
                "`{name}` is not one of the integers known here: [{}]",
                self.scope.join(", ")
            )),
        }
    }

    fn call(&mut self, function: &str) -> Checked<Node> {
        self.expect("(")?;
        let op = match function {
            "next_pow2" => return Ok(Node::NextPowerOfTwo(self.closed_by(")")?.into())),
            "cdiv" => Op::CeilDivide,
            "min" => Op::Min,
            "max" => Op::Max,
            _ => return Err(format!("`{function}` is not cdiv, min, max or next_pow2")),
        };
        Ok(Node::binary(op, self.closed_by(",")?, self.closed_by(")")?))
    }

    fn closed_by(&mut self, end: &str) -> Checked<Node> {
        let node = self.binary(0)?;
        self.expect(end).map(|()| node)
    }
}

fn show(token: &str) -> String {
    if token.is_empty() { "the end".into() } else { format!("`{token}`") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn eval(text: &str) -> Checked<i64> {
        let expr = Expr::parse(text, &["n".into()])?;
        let value = expr.eval(&Names(vec![("n".into(), 7)]));
        if let Some(dim) = expr.symbolic(&Names(vec![("n".into(), 7.into())])) {
            assert_eq!(dim.constant(), value.clone().ok(), "{text}");
        }
        value
    }

    #[test]
    fn values_are_exact() {
        for (text, expected) in [
            ("1 + 2 * n - 3 - 4", 8),
            ("(1 + 2) * -n", -21),
            ("n / 2 * 2 + n % 2", 7),
            ("-n / 2", -4),
            ("n / -2", -4),
            ("-n % 3", 2),
            ("cdiv(n, 2) * 10 + cdiv(0, 5)", 40),
            ("cdiv(n, -2)", -3),
            ("cdiv(9007199254740993, 1)", (1 << 53) + 1),
            ("min(n, 3) + max(n, 3)", 10),
            ("next_pow2(n) + next_pow2(8) + next_pow2(0)", 17),
            ("n <= 7 && n >= 7 && n != 8 && !(n < 7 || n > 7)", 1),
            ("n == 7 || 1 / 0", 1),
            ("0 && 1 / 0 || 0", 0),
        ] {
            assert_eq!(eval(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn faults_are_named() {
        for (text, expected) in [
            ("", "found the end"),
            ("n n", "expected the end but found `n`"),
            ("m", "`m` is not one of the integers known here: [n]"),
            ("1.5", "`1.5` is not a 64-bit integer"),
            ("n × 2", "found `×`"),
            ("min(n)", "expected `,`"),
            ("ceil(n)", "`ceil` is not"),
            ("1 < n < 5", "chained"),
            ("n % (n - 7)", "divides by zero"),
            ("9223372036854775807 + n", "overflows"),
            ("next_pow2(9223372036854775807)", "overflows"),
            (&"(".repeat(100_000), "more than 256 tokens"),
        ] {
            let error = eval(text).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
