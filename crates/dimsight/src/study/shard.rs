//! The subset of a study's runs that one machine executes.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};

/// Shard `number` of `count`. It is written `I/N`, and numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shard {
    number: usize,
    count: usize,
}

impl Shard {
    pub(super) fn contains_run(self, run_index: usize) -> bool {
        run_index % self.count == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.split_once('/')
            .and_then(|(number, count)| Some(Self { number: number.parse().ok()?, count: count.parse().ok()? }))
            .filter(|shard| (1..=shard.count).contains(&shard.number))
            .ok_or_else(|| {
                Error::invalid_argument(format!("invalid shard '{text}'; write I/N with I from 1 to N, as in 1/4"))
            })
    }
}

/// Formats the shard for use in file names.
impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "shard-{}-of-{}", self.number, self.count)
    }
}
