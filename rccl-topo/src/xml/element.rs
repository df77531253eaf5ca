//! An XML element, with typed access to its attributes.

use std::fmt::Display;

use crate::BusId;
use crate::error::Fault;

#[derive(Clone, Debug)]
pub(crate) struct Element {
    pub(crate) name: String,
    pub(crate) attributes: Vec<(String, String)>,
    pub(crate) children: Vec<Element>,
    /// Where it starts in its file; detected elements have no line.
    pub(crate) line: Option<usize>,
}

impl Element {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.into(), attributes: Vec::new(), children: Vec::new(), line: None }
    }

    pub(crate) fn with(mut self, key: &str, value: impl Display) -> Self {
        self.set(key, value);
        self
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.attributes.iter().any(|(known, _)| known == key)
    }

    /// An attribute without the space around it, unless it is absent or empty.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(known, _)| known == key)?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    pub(crate) fn set(&mut self, key: &str, value: impl Display) {
        // Values end up in terminals and drawings, where a control character is not text.
        let value = value
            .to_string()
            .replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ");
        match self.attributes.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value,
            None => self.attributes.push((key.into(), value)),
        }
    }

    /// Sets an attribute that the file left open.
    pub(crate) fn fill(&mut self, key: &str, value: impl Display) {
        if !self.has(key) {
            self.set(key, value);
        }
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.attributes.retain(|(known, _)| known != key);
    }

    pub(crate) fn children_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// An integer as C writes it: decimal, `0x` hex, or octal after a zero.
    pub(crate) fn integer<T: TryFrom<i128>>(&self, key: &str) -> Result<Option<T>, Fault> {
        self.parsed(key, "a whole number in range", |text| {
            let (digits, radix) = match text.strip_prefix('0') {
                Some(rest) if rest.starts_with(['x', 'X']) => (&rest[1..], 16),
                Some(rest) if !rest.is_empty() => (rest, 8),
                _ => (text, 10),
            };
            i128::from_str_radix(digits, radix).ok()?.try_into().ok()
        })
    }

    /// A hex number, with or without `0x`.
    pub(crate) fn hex(&self, key: &str) -> Result<Option<u64>, Fault> {
        self.parsed(key, "a hex number", |text| {
            u64::from_str_radix(text.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()
        })
    }

    pub(crate) fn flag(&self, key: &str) -> Result<Option<bool>, Fault> {
        Ok(self.integer::<i64>(key)?.map(|value| value != 0))
    }

    pub(crate) fn bus_id(&self, key: &str) -> Result<BusId, Fault> {
        self.parsed(key, "a bus id like 0000:c1:00.0", BusId::parse)?.ok_or_else(|| self.lacks(key))
    }

    fn parsed<T>(
        &self,
        key: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let bad = |text| self.fault(format!("has {key}={text:.60?}, which is not {expected}"));
        self.text(key).map(|text| parse(text).ok_or_else(|| bad(text))).transpose()
    }

    pub(crate) fn lacks(&self, key: &str) -> Fault {
        self.fault(format!("has no {key}"))
    }

    pub(crate) fn fault(&self, predicate: impl Display) -> Fault {
        Fault { line: self.line, cause: format!("<{}> {predicate}", self.name) }
    }

    /// The child indices that lead to the first descendant that is `wanted`.
    pub(crate) fn find(&self, wanted: &impl Fn(&Self) -> bool) -> Option<Vec<usize>> {
        self.children.iter().enumerate().find_map(|(index, child)| {
            let mut place = if wanted(child) { Vec::new() } else { child.find(wanted)? };
            place.insert(0, index);
            Some(place)
        })
    }

    pub(crate) fn at(&mut self, place: &[usize]) -> &mut Self {
        place.iter().fold(self, |element, &index| &mut element.children[index])
    }

    /// Visits this element and then all below it.
    pub(crate) fn walk(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        self.children.iter_mut().for_each(|child| child.walk(visit));
    }
}
