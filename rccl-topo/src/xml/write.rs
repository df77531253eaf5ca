//! A tree of elements to the text that RCCL and NCCL can read.
//!
//! Their parsers take no declaration, no tabs and no line break inside a tag.

use std::fmt;

use quick_xml::escape::escape;

use super::Element;

/// They refuse the whole file for a longer value, which only a large machine's `affinity` is.
const MAX_VALUE: usize = 253;

pub(super) fn element(f: &mut fmt::Formatter<'_>, element: &Element, indent: usize) -> fmt::Result {
    write!(f, "{:indent$}<{}", "", element.name)?;
    for (key, value) in &element.attributes {
        let value = escape(value);
        if value.len() <= MAX_VALUE {
            write!(f, " {key}=\"{value}\"")?;
        }
    }
    if element.children.is_empty() {
        return writeln!(f, "/>");
    }
    writeln!(f, ">")?;
    for child in &element.children {
        self::element(f, child, indent + 2)?;
    }
    writeln!(f, "{:indent$}</{}>", "", element.name)
}
