//! JSON text.
//!
//! This does not use `serde_json`, whose `PartialEq` between numbers and its values is seen by every
//! program that links it, and stops `x == list.sum()` from compiling.

use json_event_parser::{JsonEvent, WriterJsonSerializer};

/// A string in quotes, with its escapes.
pub fn quoted(text: &str) -> String {
    let mut writer = WriterJsonSerializer::new(Vec::new());
    let written =
        writer.serialize_event(JsonEvent::String(text.into())).and_then(|()| writer.finish());
    String::from_utf8(written.expect("memory takes any text")).expect("JSON is UTF-8")
}
