//! Bytes to a tree of elements.

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use super::Element;
use crate::error::Fault;

// The largest real files have some 30 KB, 300 elements, 9 levels and 13 attributes.
pub(super) const MAX_BYTES: usize = 8 << 20;
const MAX_ELEMENTS: usize = 50_000;
const MAX_DEPTH: usize = 64;
const MAX_ATTRIBUTES: usize = 64;

pub(super) fn document(bytes: &[u8]) -> Result<Element, Fault> {
    if bytes.len() > MAX_BYTES {
        let cause = format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20);
        return Err(Fault { line: None, cause });
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = Lines { text: text.as_bytes(), offset: 0, line: 1 };
    let mut reader = Reader::from_str(&text);
    let mut tree = Tree::default();
    loop {
        let line = lines.at(reader.buffer_position());
        let step = match reader.read_event() {
            Ok(Event::Start(tag)) => tree.open(&tag, line),
            Ok(Event::Empty(tag)) => tree.open(&tag, line).map(|()| tree.close()),
            Ok(Event::End(_)) => {
                tree.close();
                Ok(())
            }
            Ok(Event::Text(stray)) if !stray.trim().is_empty() && !tree.in_foreign_element() => {
                let line =
                    line + stray[..stray.len() - stray.trim_start().len()].matches('\n').count();
                let start: String = stray.trim().chars().take(30).collect();
                return Err(Fault {
                    line: Some(line),
                    cause: format!("expected an XML tag, found {start:?}"),
                });
            }
            Ok(Event::Eof) => return tree.finish(),
            Ok(_) => Ok(()),
            Err(error) => Err(explained(&error)),
        };
        step.map_err(|cause| Fault { line: Some(line), cause })?;
    }
}

/// The parser's own message is only a category, such as "syntax error".
fn explained(error: &quick_xml::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

/// Turns rising offsets into line numbers, in one pass over the text.
struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl Lines<'_> {
    fn at(&mut self, offset: u64) -> usize {
        let passed = &self.text[self.offset..offset as usize];
        self.line += passed.iter().filter(|&&byte| byte == b'\n').count();
        self.offset += passed.len();
        self.line
    }
}

#[derive(Default)]
struct Tree {
    open: Vec<Element>,
    root: Option<Element>,
    elements: usize,
}

impl Tree {
    fn open(&mut self, tag: &BytesStart<'_>, line: usize) -> Result<(), String> {
        let name: String = tag.local_name().as_ref().escape_debug().take(60).collect();
        self.elements += 1;
        if self.root.is_some() {
            return Err(format!("<{name}> comes after the end of the root element"));
        } else if self.elements > MAX_ELEMENTS {
            return Err(format!("there are more elements than the limit of {MAX_ELEMENTS}"));
        } else if self.open.len() == MAX_DEPTH {
            return Err(format!("elements are nested deeper than the limit of {MAX_DEPTH}"));
        }
        let mut element = Element { line: Some(line), ..Element::new(&name) };
        for (index, attribute) in tag.attributes().enumerate() {
            if index == MAX_ATTRIBUTES {
                return Err(format!("<{name}> has more attributes than the limit of {index}"));
            }
            let bad = |error: quick_xml::Error| {
                format!("<{name}> has a bad attribute: {}", explained(&error))
            };
            let attribute = attribute.map_err(|error| bad(error.into()))?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(bad)?;
            element.set(attribute.key.as_ref(), value);
        }
        self.open.push(element);
        Ok(())
    }

    /// The format has no text, so text in one of its own elements is a tag that lost its `<`.
    fn in_foreign_element(&self) -> bool {
        let own = ["system", "cpu", "pci", "gpu", "nic"];
        self.open.last().is_some_and(|element| !own.contains(&element.name.as_str()))
    }

    /// The reader has checked that the end tag matches an open element.
    fn close(&mut self) {
        let closed = self.open.pop();
        match self.open.last_mut() {
            Some(parent) => parent.children.extend(closed),
            None => self.root = closed,
        }
    }

    fn finish(self) -> Result<Element, Fault> {
        if let Some(unclosed) = self.open.last() {
            return Err(unclosed.fault("is never closed; the file seems to be cut off"));
        }
        let cause = "the file is empty: it has no <system> element";
        self.root.ok_or_else(|| Fault { line: Some(1), cause: cause.into() })
    }
}
