//! The origin and the terms of the pretrained weights in a model.

use serde::{Deserialize, Deserializer, Serialize};

const MAX_FIELD_LEN: usize = 100;
const IMAGENET_TERMS: &str = "The backbone was trained on ImageNet-1k, whose terms of access allow only non-commercial \
    research and education (https://www.image-net.org/download.php). Whether they extend to trained weights is \
    unsettled, so check this before commercial use.";

/// Exports copy these fields into source code, so they contain only ASCII letters, digits, `.`, `_` and `-`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackboneCredit {
    /// The timm model name.
    #[serde(deserialize_with = "deserialize_field")]
    pub name: String,
    /// The commit on the Hugging Face Hub, if the weights are known to be the published ones.
    #[serde(deserialize_with = "deserialize_optional_field")]
    pub revision: Option<String>,
    /// The SPDX identifier of the weights' license, if it is known.
    #[serde(deserialize_with = "deserialize_optional_field")]
    pub license: Option<String>,
}

pub(super) fn sanitize_field(text: &str) -> String {
    let replace_char = |char: char| if char.is_ascii_alphanumeric() || "._-".contains(char) { char } else { '_' };
    text.chars().take(MAX_FIELD_LEN).map(replace_char).collect()
}

fn deserialize_field<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(sanitize_field(&String::deserialize(deserializer)?))
}

fn deserialize_optional_field<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.as_deref().map(sanitize_field))
}

impl BackboneCredit {
    /// Returns one ASCII paragraph with the attribution and the terms.
    pub fn format_notice(&self) -> String {
        let name = &self.name;
        match (&self.revision, &self.license) {
            (Some(revision), Some(license)) => format!(
                "The weights are a modified form of {name} from timm (PyTorch Image Models, by Ross Wightman), \
                 https://huggingface.co/timm/{name} at revision {revision}, under the license {license}. Distribute \
                 them with this notice and a copy of that license. {IMAGENET_TERMS}"
            ),
            _ => format!(
                "The weights are a modified form of a local copy of the timm model {name}. The license of that copy, \
                 and the terms of the data on which it was trained, such as ImageNet, also apply to them."
            ),
        }
    }
}
