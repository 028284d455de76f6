//! XML documents, with tag names in any letter case.

use roxmltree::{Document, Node};

use crate::error::{Error, Result};

pub(crate) fn parse(text: &str) -> Result<Document<'_>> {
    Document::parse(text.trim_start())
        .map_err(|cause| Error::invalid_data(format!("not valid XML ({cause}); correct it")).with_source(cause))
}

pub(crate) fn has_tag_name(node: Node, name: &str) -> bool {
    node.tag_name().name().eq_ignore_ascii_case(name)
}

pub(crate) fn find_child<'a, 'text>(node: Node<'a, 'text>, name: &str) -> Option<Node<'a, 'text>> {
    node.children().find(|&child| has_tag_name(child, name))
}

pub(crate) fn get_child_text(node: Node, name: &str) -> Option<String> {
    let text: String =
        find_child(node, name)?.children().filter(Node::is_text).filter_map(|part| part.text()).collect();
    Some(text.trim().to_string()).filter(|text| !text.is_empty())
}
