//! The destination of a command's results and events: a terminal, or the program that called the command.

use std::fmt::Display;

use dimsight::error::Result;
use dimsight::progress::Listener;
use serde_json::Value;

pub struct Console<'a> {
    pub listener: &'a dyn Listener,
    /// Receives each result both as JSON and as text, and outputs one of them.
    pub printer: &'a (dyn Fn(Value, &dyn Display) -> Result<()> + Sync),
}

impl Console<'_> {
    pub fn print_result(&self, json: Value, text: impl Display) -> Result<()> {
        (self.printer)(json, &text)
    }
}
