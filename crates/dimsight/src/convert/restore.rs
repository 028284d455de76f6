//! Restoration of gradient files and of degraded images.

use std::path::Path;

use super::file_conversion::FileConversion;
use super::plan::{ConversionPlan, ConversionSummary, OutputKind, Schedule};
use crate::error::Result;
use crate::fs::Destination;
use crate::gradient::Encoded;
use crate::image_io::find::has_extension;
use crate::image_io::read::ImageKind;
use crate::model::Restorer;
use crate::progress::Listener;
use crate::restore::Tiling;

/// Restores gradient files with `restorer`, or with the built-in restorers if it is `None`.
pub fn decode(
    input: impl AsRef<Path>,
    output: impl Into<Destination>,
    restorer: Option<&Restorer>,
    tiling: Tiling,
    listener: &dyn Listener,
) -> Result<ConversionSummary> {
    convert_gradient_files(input.as_ref(), output.into(), listener, |conversion, encoded| {
        let provenance = conversion.derive_provenance(&encoded.exact().unwrap_or_else(|| encoded.to_level_frame()));
        let frame = crate::restore::decode(encoded, restorer, tiling)?;
        Ok(provenance.embed(frame.encode_for_path(conversion.output.path())?))
    })
}

/// Renders the levels in gradient files as images.
pub fn draw_levels(
    input: impl AsRef<Path>,
    output: impl Into<Destination>,
    listener: &dyn Listener,
) -> Result<ConversionSummary> {
    convert_gradient_files(input.as_ref(), output.into(), listener, |conversion, encoded| {
        encoded.render_levels().encode_for_path(conversion.output.path())
    })
}

/// Restores images, or gradient files if `restorer` was trained on gradients.
pub fn restore(
    restorer: &Restorer,
    input: impl AsRef<Path>,
    output: impl Into<Destination>,
    tiling: Tiling,
    listener: &dyn Listener,
) -> Result<ConversionSummary> {
    const TASK: &str = "restoring";
    let metadata = restorer.description();
    if metadata.coding.is_some() {
        return decode(input, output, Some(restorer), tiling, &listener.with_task(TASK));
    }
    let plan = ConversionPlan::new(input.as_ref(), output.into(), OutputKind::Image, |_| true)?;
    plan.convert_files(TASK, Schedule::Sequential, listener, |conversion| {
        let frame = conversion.read_unconverted(ImageKind::FromFileName, metadata.preprocessor.format.rescales_pnm)?;
        let provenance = conversion.derive_provenance(&frame);
        Ok(provenance.embed(restorer.restore(frame, tiling)?.encode_for_path(conversion.output.path())?))
    })
}

fn convert_gradient_files(
    input: &Path,
    output: Destination,
    listener: &dyn Listener,
    render_image: impl Fn(&FileConversion, &Encoded) -> Result<Vec<u8>> + Sync,
) -> Result<ConversionSummary> {
    let plan = ConversionPlan::new(input, output, OutputKind::Image, |path| has_extension(path, &["dsg"]))?;
    plan.convert_files("decoding", Schedule::Sequential, listener, |conversion| {
        render_image(conversion, &Encoded::read(&conversion.input_path)?)
    })
}
