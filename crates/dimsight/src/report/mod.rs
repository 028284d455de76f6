//! Self-contained HTML pages that show how a model fails, and contact sheets of datasets.

mod benchmark;
mod classifier;
mod confusion;
pub mod contact_sheet;
mod coverage;
mod images;
mod output;
mod page;
mod restorer;
mod sampling;
mod severity;

pub use classifier::{RenderedReport, Report};
pub use output::create_output;
pub use restorer::RestorerReport;
