//! The published weights that `--backbone NAME` accepts.

use super::credit::BackboneCredit;

/// The file `model.safetensors` of the repository `timm/NAME` on the Hugging Face Hub.
#[derive(Clone, Copy)]
pub(super) struct PublishedWeights<'a> {
    /// The architecture and the pretrained tag, joined by a period.
    pub name: &'a str,
    pub revision: &'a str,
    pub sha256: &'a str,
}

const LICENSE: &str = "Apache-2.0";

pub(super) const CATALOG: [PublishedWeights; 7] = [
    PublishedWeights {
        name: "mobilenetv3_small_050.lamb_in1k",
        revision: "5188129022623c1fd7e36401459eda145a81d7e9",
        sha256: "2e3f6937afd4b3704450518a2710168775d6c70ebfb7a0e9aaf06200c6fbe0c4",
    },
    PublishedWeights {
        name: "mobilenetv3_small_075.lamb_in1k",
        revision: "fa65a043c25690a5779ff856052a5ae55ec03eda",
        sha256: "c56c9ffc148d94301a477d5678e6802d0251b22ff23376c396eacd737edad0b7",
    },
    PublishedWeights {
        name: "mobilenetv3_small_100.lamb_in1k",
        revision: "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        sha256: "46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
    },
    PublishedWeights {
        name: "mobilenetv3_large_100.ra_in1k",
        revision: "96f46a1c52932f27492dff66c72378eb99b443a7",
        sha256: "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    },
    PublishedWeights {
        name: "mobilenetv2_100.ra_in1k",
        revision: "5afa12513b048c79b9147a5d210e9bdc50035481",
        sha256: "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
    },
    PublishedWeights {
        name: "resnet18.a1_in1k",
        revision: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        sha256: "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    },
    PublishedWeights {
        name: "resnet34.a1_in1k",
        revision: "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
        sha256: "829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2",
    },
];

impl<'a> PublishedWeights<'a> {
    /// Accepts the name with or without its `timm/` prefix and its pretrained tag.
    pub fn find(name: &str) -> Option<Self> {
        let name = name.strip_prefix("timm/").unwrap_or(name);
        CATALOG.into_iter().find(|weights| weights.name == name || weights.architecture() == name)
    }

    pub fn architecture(self) -> &'a str {
        self.name.split_once('.').map_or(self.name, |(architecture, _)| architecture)
    }

    pub fn to_credit(self) -> BackboneCredit {
        let (revision, license) = (Some(self.revision.into()), Some(LICENSE.into()));
        BackboneCredit { name: self.name.into(), revision, license }
    }
}
