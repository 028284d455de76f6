//! The restorers that are embedded in the binary. `scripts/train_restorers.sh` trains them.

use std::sync::OnceLock;

use crate::gradient::Coding;
use crate::model::Restorer;

const MODEL_FILES: [&[u8]; 4] = [
    include_bytes!("../../assets/restorers/3-on.safetensors"),
    include_bytes!("../../assets/restorers/3-off.safetensors"),
    include_bytes!("../../assets/restorers/5-on.safetensors"),
    include_bytes!("../../assets/restorers/5-off.safetensors"),
];

/// Returns `None` at full precision, which needs no restorer.
pub fn get_built_in_restorer(coding: Coding) -> Option<&'static Restorer> {
    static RESTORERS: [OnceLock<Restorer>; MODEL_FILES.len()] = [const { OnceLock::new() }; MODEL_FILES.len()];
    let index = 2 * coding.quantizer.thresholds().len().checked_sub(1)? + usize::from(!coding.anchors);
    RESTORERS[index].get().or_else(|| {
        // Parsing runs on the thread pool, which may meanwhile start another call. It must not hold the lock.
        let restorer = Restorer::from_bytes(MODEL_FILES[index]).expect("the built-in restorers are valid");
        Some(RESTORERS[index].get_or_init(|| restorer))
    })
}
