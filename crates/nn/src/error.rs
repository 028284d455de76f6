//! The error type of this crate.

use std::fmt::{self, Display};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The layers or nodes do not form a valid network.
    InvalidGraph,
    /// The network is valid, but not for an input this small.
    InputTooSmall,
    /// An attribute value or an instruction set is valid, but is not implemented or not available.
    Unsupported,
    LimitExceeded,
    /// Parameters, parameter groups, loss terms or a saved state do not match the graph.
    Mismatch,
}

#[derive(Clone, Debug, thiserror::Error)]
pub struct Error {
    pub kind: ErrorKind,
    pub(crate) location: Option<Location>,
    message: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Location {
    Node(String),
    /// A layer of a [`crate::Sequential`], as its author wrote it.
    Layer(String),
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, location: None, message: message.to_string() }
    }

    pub(crate) fn invalid_graph(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidGraph, message)
    }

    pub(crate) fn mismatch(message: impl Display) -> Self {
        Self::new(ErrorKind::Mismatch, message)
    }

    pub(crate) fn at_node(self, name: &str) -> Self {
        Self { location: Some(Location::Node(name.into())), ..self }
    }

    pub(crate) fn at_layer(self, description: String) -> Self {
        Self { location: Some(Location::Layer(description)), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            Some(Location::Node(name)) => write!(f, "node {name:?}: {}", self.message),
            Some(Location::Layer(description)) => write!(f, "{description}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}
