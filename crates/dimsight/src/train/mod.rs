//! Trains classifiers, from scratch or after degradation-robust pre-training, and restorers.

mod augment;
mod balance;
mod budget;
mod calibrate;
mod camera;
mod checkpoint;
mod classifier;
mod classifier_trainer;
mod correction_gain;
mod detector_fit;
mod flip_invariance;
mod frame_statistics;
mod head;
mod head_choice;
mod head_layers;
mod imbalance;
mod level_choice;
mod loader;
mod memory;
mod net;
mod output_layer;
mod param_groups;
mod plan;
mod recipe;
mod resized_crop;
mod restorer;
mod sampling;
mod sensor_choices;
mod sensor_jitter;
mod sensor_net;
mod sensor_recipe;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod training_loop;
mod transfer;
mod trial;
mod whiten;

pub use budget::{ByteSize, MemoryBudget};
pub use checkpoint::CheckpointFile;
pub use classifier::{train, validate_training};
pub use net::Net;
pub use restorer::train_restorer;
pub use settings::Settings;
pub use state::Trained;
