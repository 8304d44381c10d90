//! JSON text, for the values that it holds exactly.
//!
//! This does not use `serde_json`, whose `PartialEq` between numbers and its values is seen by every
//! program that links it, and stops `x == list.sum()` from compiling.

use super::{Tree, inspect::MOST_LEVELS};
use json_event_parser::{JsonEvent, SliceJsonParser, WriterJsonSerializer};
use std::fmt::Write;

/// A string in quotes, with its escapes.
pub fn quoted(text: &str) -> String {
    let mut writer = WriterJsonSerializer::new(Vec::new());
    let written =
        writer.serialize_event(JsonEvent::String(text.into())).and_then(|()| writer.finish());
    String::from_utf8(written.expect("memory takes any text")).expect("JSON is UTF-8")
}

/// A line for each entry of a map. `None` if JSON cannot hold the value: it has no infinity, no NaN,
/// no bytes, which is what a 128-bit integer is, and only strings as keys.
pub fn to_text(tree: &Tree) -> Option<String> {
    let mut text = String::new();
    write_tree(tree, 0, &mut text).map(|()| text)
}

fn write_tree(tree: &Tree, depth: usize, text: &mut String) -> Option<()> {
    match tree {
        Tree::Nil => text.push_str("null"),
        Tree::Boolean(value) => write!(text, "{value}").ok()?,
        Tree::Integer(value) => write!(text, "{value}").ok()?,
        // This form reads back to the same bits, and always has a point or an exponent.
        Tree::F32(_) | Tree::F64(_) => {
            write!(text, "{:?}", tree.as_f64().filter(|value| value.is_finite())?).ok()?
        }
        Tree::String(value) => text.push_str(&quoted(value.as_str()?)),
        Tree::Array(items) => {
            text.push('[');
            for (index, item) in items.iter().enumerate() {
                text.push_str(if index > 0 { ", " } else { "" });
                write_tree(item, depth, text)?;
            }
            text.push(']');
        }
        Tree::Map(entries) if entries.is_empty() => text.push_str("{}"),
        Tree::Map(entries) => {
            let indent = "  ".repeat(depth);
            for (index, (key, value)) in entries.iter().enumerate() {
                let before = if index > 0 { ',' } else { '{' };
                write!(text, "{before}\n{indent}  {}: ", quoted(key.as_str()?)).ok()?;
                write_tree(value, depth + 1, text)?;
            }
            write!(text, "\n{indent}}}").ok()?;
        }
        Tree::Binary(_) | Tree::Ext(..) => return None,
    }
    Some(())
}

/// Reads JSON text, or says what is wrong with it.
pub fn from_text(text: &[u8]) -> Result<Tree, String> {
    // For each list or map that is open, its items so far; a map's keys and values come in turn.
    let mut open: Vec<Vec<Tree>> = vec![Vec::new()];
    for event in SliceJsonParser::new(text) {
        let mut close = || open.pop().expect("the parser pairs the brackets");
        let item = match event.map_err(|error| error.to_string())? {
            JsonEvent::Null => Tree::Nil,
            JsonEvent::Boolean(value) => value.into(),
            JsonEvent::Number(digits) => parse_number(&digits),
            JsonEvent::String(text) | JsonEvent::ObjectKey(text) => text.into(),
            JsonEvent::EndArray => close().into(),
            JsonEvent::EndObject => {
                let mut items = close().into_iter();
                Tree::Map(std::iter::from_fn(|| items.next().zip(items.next())).collect())
            }
            // An enum's variant can take two levels here for one in the value.
            _ if open.len() > 2 * MOST_LEVELS + 8 => return Err("it is nested too deep".into()),
            JsonEvent::StartArray | JsonEvent::StartObject => {
                open.push(Vec::new());
                continue;
            }
        };
        open.last_mut().expect("the parser pairs the brackets").push(item);
    }
    open.pop().and_then(|mut items| items.pop()).ok_or("it is empty".into())
}

fn parse_number(digits: &str) -> Tree {
    let integer = digits.parse::<u64>().map(Tree::from).or(digits.parse::<i64>().map(Tree::from));
    integer.unwrap_or_else(|_| digits.parse::<f64>().expect("a JSON number is a float").into())
}
