//! The choice between given and estimated silhouettes.

use serde::Serialize;

/// The source of the silhouettes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum MaskSource {
    /// Mask files, or the photos' transparency.
    Given,
    Estimate,
    /// The mask files are ignore masks. Silhouettes come from the photos' transparency, or else are estimated.
    Ignore,
}
