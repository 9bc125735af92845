//! Walks an XML report without building a tree.

use quick_xml::{Reader, XmlVersion, events::BytesStart, events::Event};

use crate::value::DEPTH_MAX;

pub(super) enum Xml<'x> {
    Open(&'x BytesStart<'x>),
    Text(&'x str),
    Close(&'x str),
}

/// Visits a whole document whose root is one of `roots`. One that a crash cut short is an error.
pub(super) fn walk_xml(
    text: &str,
    roots: &[&str],
    mut visit: impl FnMut(Xml) -> Result<(), String>,
) -> Result<(), String> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut depth = 0;
    let mut has_root = false;
    loop {
        let event = reader.read_event();
        match event.map_err(|cause| format!("at byte {}: {cause}", reader.error_position()))? {
            Event::Start(element) => {
                let name = element.local_name().into_inner();
                if depth == 0 && !roots.contains(&name) {
                    return Err(format!("it starts with <{name}>, not <{}>", roots[0]));
                }
                if depth == DEPTH_MAX {
                    return Err(format!("it nests deeper than {DEPTH_MAX} levels"));
                }
                depth += 1;
                has_root = true;
                visit(Xml::Open(&element))?;
            }
            Event::End(element) => {
                depth -= 1;
                visit(Xml::Close(element.local_name().into_inner()))?;
            }
            Event::Text(text) => visit(Xml::Text(&text))?,
            Event::CData(text) => visit(Xml::Text(&text))?,
            Event::GeneralRef(name) => {
                let written = format!("&{};", &*name);
                visit(Xml::Text(quick_xml::escape::unescape(&written).as_deref().unwrap_or(&written)))?;
            }
            Event::Eof if depth > 0 => return Err("it ends in the middle of an element".into()),
            Event::Eof if !has_root => return Err(format!("it has no <{}>", roots[0])),
            Event::Eof => return Ok(()),
            _ => {}
        }
    }
}

pub(super) fn attribute(element: &BytesStart, name: &str) -> Result<Option<String>, String> {
    let found = element.try_get_attribute(name).map_err(|cause| cause.to_string())?;
    let value = found.map(|found| found.normalized_value(XmlVersion::Implicit1_0).map(String::from));
    value.transpose().map_err(|cause| cause.to_string())
}

/// An attribute that holds a count, or `None` if it is absent or holds something else.
pub(super) fn count(element: &BytesStart, name: &str) -> Result<Option<u64>, String> {
    let number = attribute(element, name)?.and_then(|text| text.trim().parse::<f64>().ok());
    Ok(number.filter(|number| *number >= 0.0).map(|number| number as u64))
}
