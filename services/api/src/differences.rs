//! Settings as flat lists, so that two can be compared line by line.

use serde_json::Value;

/// Gives each value that is set to `found`, under its dotted name.
pub fn flatten(name: String, value: Value, found: &mut impl FnMut(String, String)) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields
            .into_iter()
            .for_each(|(key, value)| flatten(format!("{name}.{key}").trim_start_matches('.').into(), value, found)),
        Value::String(text) => found(name, text),
        other => found(name, other.to_string()),
    }
}

pub fn change(name: &str, before: Option<&String>, after: Option<&String>) -> String {
    format!("{name}: {} -> {}", before.map_or("unset", |value| value), after.map_or("unset", |value| value))
}
