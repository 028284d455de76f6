//! JSON documents whose writers disagree on types, such as an identifier that is a number or a string.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::text::parse_finite_number;
use crate::error::{Error, Result};

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(convert_error)
}

/// Parses JSON Lines, or any other sequence of values.
pub(crate) fn parse_sequence(text: &str) -> Result<Vec<Value>> {
    serde_json::Deserializer::from_str(text).into_iter().map(|value| value.map_err(convert_error)).collect()
}

fn convert_error(cause: serde_json::Error) -> Error {
    Error::invalid_data(format!("cannot be parsed as JSON ({cause}); correct it or export it again")).with_source(cause)
}

/// Returns the text of a scalar, or of a list of one scalar. 1.0 becomes `1`.
pub(crate) fn format_scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_string()).filter(|text| !text.is_empty()),
        Value::Number(number) if number.is_f64() => Some(number.as_f64()?.to_string()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Array(items) if let [item] = &items[..] => format_scalar(item),
        _ => None,
    }
}

pub(crate) fn get_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| parse_finite_number(value.as_str()?))
}

/// Returns the items of a list, and none for any other value.
pub(crate) fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the fields `x`, `y`, `width` and `height`.
pub(crate) fn get_rectangle(value: &Value) -> Option<[f64; 4]> {
    let [x, y, width, height] = ["x", "y", "width", "height"].map(|key| get_number(&value[key]));
    Some([x?, y?, width?, height?])
}
