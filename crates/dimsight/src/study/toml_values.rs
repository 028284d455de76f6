//! Deserializers for the value types of a study file.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Error, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::gradient::Quantizer;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Switch {
    On,
    Off,
}

/// The value of `gradient`: `"none"`, a quantizer as a string, or a level count as an integer.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct InputSpec(pub Option<Quantizer>);

impl<'de> Deserialize<'de> for InputSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserialize_text(deserializer)?;
        (text != "none").then(|| text.parse()).transpose().map(Self).map_err(Error::custom)
    }
}

/// Returns a string as it is, and any other value in JSON syntax.
fn deserialize_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    Ok(value.as_str().map_or_else(|| value.to_string(), String::from))
}

/// A string or a number that is parsed with [`FromStr`], as on the command line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FromStrValue<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for FromStrValue<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_text(deserializer)?.parse().map(Self).map_err(Error::custom)
    }
}

/// An enum variant whose name is matched case-insensitively.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CaseInsensitive<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for CaseInsensitive<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(String::deserialize(deserializer)?.to_lowercase().into_deserializer()).map(Self)
    }
}

/// One value, or a non-empty list of distinct values. An untagged enum would discard the error of an invalid value.
#[derive(Clone, PartialEq)]
pub(super) struct OneOrMany<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de> + PartialEq> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrManyVisitor(PhantomData)).map(Self)
    }
}

struct OneOrManyVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de> + PartialEq> Visitor<'de> for OneOrManyVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a quoted string, a number, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(text.into_deserializer())?])
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Vec<T>, E> {
        Ok(vec![T::deserialize(number.into_deserializer())?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Vec<T>, A::Error> {
        let values = Vec::<T>::deserialize(SeqAccessDeserializer::new(list))?;
        if values.is_empty() {
            return Err(Error::custom("the list is empty; add a value, or remove the key"));
        }
        match (0..values.len()).find(|&index| values[..index].contains(&values[index])) {
            Some(index) => Err(Error::custom(format!("item {} occurs twice in the list; remove it", index + 1))),
            None => Ok(values),
        }
    }
}
