//! Studies: grids of training runs that can be resumed and sharded, and whose results are tabulated.

mod cache;
mod data;
mod file;
mod grid;
mod matrix;
mod plan;
mod plots;
mod prepared;
mod remote_run;
mod shard;
mod summary;
mod tables;
mod toml_values;

pub use crate::fs::Destination;
pub use cache::{ChainScore, RunOutput, RunResult};
pub use file::PublishedMetrics;
pub use plan::{BUILT_IN_STUDIES, Study};
pub use prepared::{PendingRun, PreparedStudy};
pub use remote_run::RemoteRun;
pub use shard::Shard;
pub use summary::{MeanStd, RunSummary, StudySummary, SummaryRow};
