//! The license terms that every export states.

use crate::model::Model;

/// The terms for a model that was trained from scratch.
pub const LICENSE_NOTICE: &str =
    "The weights and the generated code are yours, to use under any terms, with no notice.";
const CODE_NOTICE: &str = "The generated code is yours, to use under any terms.";

/// Returns the terms of an export of `model`.
pub fn format_license_notice(model: &Model) -> String {
    let credit = model.description().training.backbone.as_ref();
    credit.map_or_else(|| LICENSE_NOTICE.into(), |credit| format!("{} {CODE_NOTICE}", credit.format_notice()))
}
