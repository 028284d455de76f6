//! Selects or rejects a network before training, by its flash, RAM and multiply-adds.

use dimsight_nn::{Graph, Sequential};

use super::budget::MemoryBudget;
use super::net::Net;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::export::estimate_footprint;
use crate::model::Head;
use crate::preprocess::Preprocessor;

/// All limits that a device sets on a network.
#[derive(Clone, Copy)]
pub(super) struct DeviceBudget {
    memory: MemoryBudget,
    max_macs: Option<usize>,
}

impl DeviceBudget {
    pub fn new(settings: &Settings) -> Self {
        Self { memory: settings.budget, max_macs: settings.macs.map(|count| count.0) }
    }

    pub fn is_set(self) -> bool {
        self.memory.is_set() || self.max_macs.is_some()
    }

    pub fn allows(self, preprocessor: &Preprocessor, graph: &Graph, classes: &[String]) -> Result<bool> {
        Ok(self.max_macs.is_none_or(|limit| graph.count_macs() <= limit)
            && (!self.memory.is_set() || self.memory.allows(estimate_footprint(preprocessor, graph, classes)?)))
    }

    /// Returns the layers of `net` if they fit. The default network falls back to the largest alternative that
    /// fits.
    pub fn select_layers(
        self,
        net: &Net,
        head: Head,
        preprocessor: &Preprocessor,
        image_count: usize,
        classes: &[String],
    ) -> Result<Sequential> {
        let input_shape = preprocessor.output_shape();
        let mut candidates = net.list_classifier_candidates(head, preprocessor, image_count, classes)?;
        let requested = candidates.remove(0);
        if !self.is_set() {
            return Ok(requested);
        }
        // The footprint does not depend on the seed.
        let build_graph = |layers: &Sequential| layers.build_classifier(input_shape, classes.len(), 0);
        let max_macs = build_graph(&requested)?.count_macs();
        candidates.retain(|layers| build_graph(layers).is_ok_and(|graph| graph.count_macs() < max_macs));
        let (mut min_flash, mut min_ram, mut min_macs) = (usize::MAX, usize::MAX, usize::MAX);
        for layers in std::iter::once(requested).chain(candidates) {
            let graph = build_graph(&layers)?;
            if self.allows(preprocessor, &graph, classes)? {
                return Ok(layers);
            }
            let footprint = estimate_footprint(preprocessor, &graph, classes)?;
            (min_flash, min_ram) = (min_flash.min(footprint.flash_bytes), min_ram.min(footprint.ram_bytes));
            min_macs = min_macs.min(graph.count_macs());
        }
        let (cost, flags) = match self.max_macs {
            Some(limit) if min_macs > limit => (format!("{min_macs} multiply-adds"), "--macs"),
            _ => (format!("{min_flash} bytes of flash and {min_ram} of RAM"), "--flash or --ram"),
        };
        Err(Error::limit_exceeded(match net {
            Net::Default => format!(
                "no network fits: these frames and classes need at least {cost}; increase {flags}, or use a smaller --size"
            ),
            _ => format!("this network needs {cost}; increase {flags}, or remove --net to have one selected"),
        }))
    }
}
