//! Trained classifiers and restorers, and the model file that stores them.

mod any_model;
mod backbone;
mod choices;
mod classifier;
mod file;
mod network;
mod restorer;
mod training_metadata;

pub use any_model::AnyModel;
pub(crate) use backbone::InputStatistics;
pub use backbone::{Backbone, BackboneCredit, BackboneNetwork};
pub use choices::{BackboneChoice, Flip, Head, LevelMode, MacCount};
pub use classifier::{ClassifierMetadata, Model};
pub use file::{FORMAT_VERSION, Task};
pub(crate) use network::TrainedNetwork;
pub(crate) use restorer::count_input_channels;
pub use restorer::{Restorer, RestorerMetadata};
pub use training_metadata::{HistoryEntry, Method, PretrainingMetadata, Recipe, TrainingMetadata, ValidationMetadata};
