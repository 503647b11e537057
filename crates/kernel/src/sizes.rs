//! Lets a template ask about the present shape, and remembers what it asked.
//!
//! A template never sees the value of a symbolic size, only answers to questions about it. The
//! questions and answers are the conditions of the variant that it builds, so that variant is right
//! for exactly the shapes that answer the same way.
//!
//! Where several ways are right, it also [chooses](Sizes::choose) through here, so that tuning can
//! see the others and take one of them.

use std::cell::RefCell;

use streamloom_graph::{Bindings, Dim};

use crate::{Offer, Picks};

#[derive(Clone, Debug, PartialEq)]
enum Question {
    Less(Dim, Dim),
    MultipleOf(Dim, u32),
}

impl Question {
    /// A size that cannot be evaluated gives false here, and an error when it is passed.
    fn answer(&self, bindings: &Bindings) -> bool {
        match self {
            Self::Less(a, b) => {
                matches!((a.eval(bindings), b.eval(bindings)), (Ok(a), Ok(b)) if a < b)
            }
            Self::MultipleOf(a, n) => a.eval(bindings).is_ok_and(|a| a % i64::from(*n) == 0),
        }
    }
}

/// The shapes for which a variant is right.
#[derive(Debug, Default)]
pub(crate) struct Conditions(Vec<(Question, bool)>);

impl Conditions {
    pub fn hold(&self, bindings: &Bindings) -> bool {
        self.0.iter().all(|(question, answer)| question.answer(bindings) == *answer)
    }
}

pub(crate) struct Sizes<'a> {
    bindings: &'a Bindings,
    asked: RefCell<Conditions>,
    /// Present while tuning.
    picks: Option<&'a Picks>,
    offers: RefCell<Vec<Offer>>,
}

impl<'a> Sizes<'a> {
    pub fn new(bindings: &'a Bindings, picks: Option<&'a Picks>) -> Self {
        Self { bindings, asked: RefCell::default(), picks, offers: RefCell::default() }
    }

    /// `default`, unless tuning has picked one of the `others`, all of which must be right for the
    /// present shape. Without tuning they are not looked at, so what a filter on them asks makes no
    /// further variants.
    pub fn choose(
        &self,
        name: &'static str,
        default: u32,
        others: impl IntoIterator<Item = u32>,
    ) -> u32 {
        let Some(picks) = self.picks else { return default };
        let mut others: Vec<u32> = others.into_iter().filter(|it| *it != default).collect();
        let taken = match others.iter_mut().find(|it| picks.get(name) == Some(it)) {
            Some(picked) => std::mem::replace(picked, default),
            None => default,
        };
        if !others.is_empty() {
            self.offers.borrow_mut().push(Offer { name, others });
        }
        taken
    }

    pub fn less(&self, a: impl Into<Dim>, b: impl Into<Dim>) -> bool {
        let a = a.into();
        let b = b.into();
        match (a.constant(), b.constant()) {
            (Some(a), Some(b)) => a < b,
            _ => self.ask(Question::Less(a, b)),
        }
    }

    pub fn multiple_of(&self, size: &Dim, n: u32) -> bool {
        always_multiple_of(size, n)
            || (size.constant().is_none() && self.ask(Question::MultipleOf(size.clone(), n)))
    }

    /// What was asked, and what else could have been chosen.
    pub fn finish(self) -> (Conditions, Vec<Offer>) {
        (self.asked.into_inner(), self.offers.into_inner())
    }

    fn ask(&self, question: Question) -> bool {
        let answer = question.answer(self.bindings);
        let asked = &mut self.asked.borrow_mut().0;
        let entry = (question, answer);
        if !asked.contains(&entry) {
            asked.push(entry);
        }
        answer
    }
}

/// For choices that gain too little to be worth a second variant.
pub(crate) fn always_multiple_of(size: &Dim, n: u32) -> bool {
    size.floor_div(n) * n == *size
}
