//! Limits on the flash and RAM of a model's C export.

use std::str::FromStr;

use crate::error::{Error, Result};
use crate::export::Footprint;

/// A positive number of bytes. The suffixes `K` and `M` are powers of 1024, as in linker scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteSize(pub usize);

impl FromStr for ByteSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let create_error =
            || Error::invalid_argument(format!("'{text}' is not a number of bytes; write it as 20000, 64K or 1M"));
        // `parse_size` requires a leading digit, which `.5M` and `+64K` lack.
        let normalized = format!("0{}", text.trim().trim_start_matches('+'));
        match parse_size::Config::new().with_binary().parse_size(normalized) {
            Ok(0) => Err(create_error()),
            Ok(byte_count) => Ok(Self(byte_count.try_into().unwrap_or(usize::MAX))),
            Err(cause) => Err(create_error().with_source(cause)),
        }
    }
}

/// The limits on the [`Footprint`] of `export --to c`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryBudget {
    pub flash: Option<ByteSize>,
    pub ram: Option<ByteSize>,
}

impl MemoryBudget {
    pub fn is_set(self) -> bool {
        self != Self::default()
    }

    pub(super) fn allows(self, Footprint { flash_bytes, ram_bytes, .. }: Footprint) -> bool {
        self.flash.is_none_or(|limit| flash_bytes <= limit.0) && self.ram.is_none_or(|limit| ram_bytes <= limit.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_size_parses_binary_suffixes() {
        let cases =
            [("20000", 20_000), ("12b", 12), ("+2k", 2048), (" 64 KB ", 65_536), ("1.5KiB", 1536), (".5M", 1 << 19)];
        for (text, expected) in cases {
            assert_eq!(text.parse::<ByteSize>().unwrap(), ByteSize(expected), "{text}");
        }
    }

    #[test]
    fn byte_size_rejects_non_positive_and_malformed_text() {
        for text in ["", "K", "0", "-1K", "lots", "1x"] {
            assert!(text.parse::<ByteSize>().is_err(), "{text}");
        }
    }
}
