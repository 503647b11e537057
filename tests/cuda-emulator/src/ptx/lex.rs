//! Splits PTX into words and punctuation.

use super::{Error, Result};

#[derive(Clone)]
pub struct Tokens<'a> {
    /// Each token and its line, last first.
    rest: Vec<(&'a str, u32)>,
    /// The line of the token taken last.
    pub line: u32,
}

fn in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$%.".contains(c)
}

/// One colon ends a label, but two are part of a suffix such as `.L2::128B`.
fn word_len(text: &str) -> usize {
    let mut rest = text.trim_start_matches(in_word);
    while let Some(qualified) = rest.strip_prefix("::") {
        rest = qualified.trim_start_matches(in_word);
    }
    text.len() - rest.len()
}

impl<'a> Tokens<'a> {
    pub fn new(mut text: &'a str) -> Self {
        let mut rest = Vec::new();
        let mut line = 1;
        while let Some(first) = text.chars().next() {
            let through =
                |end: &str| text[1..].find(end).map_or(text.len(), |at| 1 + at + end.len());
            let (len, keep) = match first {
                '/' if text.starts_with("//") => (through("\n"), false),
                '/' if text.starts_with("/*") => (through("*/"), false),
                '"' => (through("\""), true),
                _ if in_word(first) => (word_len(text), true),
                _ => (first.len_utf8(), !first.is_whitespace()),
            };
            let token;
            (token, text) = text.split_at(len);
            if keep {
                rest.push((token, line));
            }
            line += token.matches('\n').count() as u32;
        }
        rest.reverse();
        Self { rest, line: 1 }
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        self.rest.last().map_or("", |token| token.0)
    }

    pub fn next(&mut self) -> Result<&'a str> {
        let (token, line) = self.rest.pop().ok_or_else(|| self.invalid("the text ends early"))?;
        self.line = line;
        Ok(token)
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.next().is_ok()
    }

    pub fn expect(&mut self, wanted: &str) -> Result<()> {
        match self.next()? {
            found if found == wanted => Ok(()),
            found => Err(self.invalid(format!("expected `{wanted}`, found `{found}`"))),
        }
    }

    pub fn skip_line(&mut self) {
        while self.rest.pop_if(|token| token.1 == self.line).is_some() {}
    }

    /// Takes a kernel or function, up to the brace that closes its body. A declaration has no body,
    /// and gives `None`.
    pub fn definition(&mut self) -> Result<Option<Self>> {
        let mut rest = Vec::new();
        let mut depth = 0;
        let line = self.line;
        loop {
            let token = self.next()?;
            rest.push((token, self.line));
            match (token, depth) {
                (";", 0) => return Ok(None),
                ("}", ..=1) => break,
                ("}", _) => depth -= 1,
                ("{", _) => depth += 1,
                _ => {}
            }
        }
        rest.reverse();
        Ok(Some(Self { rest, line }))
    }

    /// An integer, or the bits of a float.
    pub fn number(&mut self) -> Result<u64> {
        let negative = self.eat("-");
        let token = self.next()?;
        let digits = token.trim_end_matches('U');
        let value = match digits.split_at_checked(2) {
            Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", hex)) => u64::from_str_radix(hex, 16),
            _ => u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        let value = value.map_err(|_| self.unsupported(format!("the literal `{token}`")))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    /// A count or a size.
    pub fn size(&mut self) -> Result<u32> {
        let value = self.number()?;
        u32::try_from(value).map_err(|_| self.invalid(format!("{value} is too large")))
    }

    /// Items between commas, and then the token `end`.
    pub fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn invalid(&self, problem: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("{problem}, on line {} of the PTX", self.line))
    }

    pub fn unsupported(&self, what: impl std::fmt::Display) -> Error {
        Error::Unsupported(format!("{what}, on line {} of the PTX", self.line))
    }
}
