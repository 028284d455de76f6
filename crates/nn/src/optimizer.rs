//! Optimizers and parameter groups, as plain data that any back end can apply.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Optimizer {
    /// `weight_decay` times the parameter is added to its gradient.
    Sgd {
        momentum: f32,
        weight_decay: f32,
    },
    Adam,
    /// Adam that also multiplies the parameter by `1 − learning rate × weight_decay` in each step.
    AdamW {
        weight_decay: f32,
    },
    /// Orthogonalized momentum. It fixes the norm of the weights, so it suits only layers that a batch norm follows.
    Muon,
}

/// Parameters that share an update rule. A parameter that is in no group is frozen.
#[derive(Clone, Debug, PartialEq)]
pub struct ParamGroup {
    pub names: Vec<String>,
    pub optimizer: Optimizer,
    /// The factor on the learning rate of each step.
    pub learning_rate_scale: f32,
}
