//! Splits a line of a graph's text into an expression, without knowing what any name means.

#[derive(Debug)]
pub enum Expr {
    Number(f64),
    /// `name(arguments)`, or a bare name. `a + b` is a call of `+`.
    Call(String, Vec<Expr>),
    /// `name[arguments]`: a view, or a type with its shape.
    Index(String, Vec<Expr>),
}

pub fn parse(mut text: &str) -> Expr {
    let expr = sum(&mut text);
    assert!(text.trim().is_empty(), "`{text}` is left over");
    expr
}

/// Takes the next character, if it is one of `wanted`.
fn take(text: &mut &str, wanted: &str) -> Option<char> {
    let trimmed = text.trim_start();
    let next = trimmed.chars().next().filter(|next| wanted.contains(*next))?;
    *text = &trimmed[1..];
    Some(next)
}

fn chain(text: &mut &str, signs: &str, operand: fn(&mut &str) -> Expr) -> Expr {
    let mut left = operand(text);
    while let Some(sign) = take(text, signs) {
        left = Expr::Call(sign.into(), vec![left, operand(text)]);
    }
    left
}

fn sum(text: &mut &str) -> Expr {
    chain(text, "+-", |text| chain(text, "*/", atom))
}

fn atom(text: &mut &str) -> Expr {
    if take(text, "(").is_some() {
        return list(text, ")").remove(0);
    }
    let sign = if take(text, "-").is_some() { -1.0 } else { 1.0 };
    let trimmed = text.trim_start();
    let end = trimmed.find(|it: char| !it.is_alphanumeric() && !"_.".contains(it));
    let (word, rest) = trimmed.split_at(end.unwrap_or(trimmed.len()));
    assert!(!word.is_empty(), "a name or a number should come at `{rest}`");
    *text = rest;
    if let Ok(number) = word.parse::<f64>() {
        return Expr::Number(sign * number);
    }
    match take(text, "([") {
        Some('(') => Expr::Call(word.into(), list(text, ")")),
        Some(_) => Expr::Index(word.into(), list(text, "]")),
        None => Expr::Call(word.into(), Vec::new()),
    }
}

fn list(text: &mut &str, end: &str) -> Vec<Expr> {
    let mut items = Vec::new();
    while take(text, end).is_none() {
        items.push(sum(text));
        take(text, ",");
    }
    items
}

impl Expr {
    pub fn number(&self) -> f64 {
        let Self::Number(number) = self else { panic!("{self:?} is not a number") };
        *number
    }

    /// The arguments of the one of `all` that calls `name`.
    pub fn option<'a>(all: &'a [Self], name: &str) -> Option<&'a [Self]> {
        all.iter().find_map(|it| match it {
            Self::Call(callee, arguments) if callee == name => Some(&arguments[..]),
            _ => None,
        })
    }
}
