//! Formats names, strings and tables of numbers as C source.

use std::fmt::{Display, Write};

const LINE_WIDTH: usize = 96;

/// Returns the prefix of an export's public names, which is derived from its file name.
pub(super) fn to_c_identifier(file_stem: &str) -> String {
    let words: Vec<_> =
        file_stem.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let needs_prefix = words.first().is_none_or(|word| word.starts_with(|character: char| character.is_ascii_digit()));
    needs_prefix.then_some("model").into_iter().chain(words).collect::<Vec<_>>().join("_")
}

/// Returns the content of a string literal, in ASCII. An octal escape ends after three digits, unlike a hexadecimal
/// one, and `?` is escaped because it could start a trigraph.
pub(super) fn escape_c_string(text: &str) -> String {
    let escape_byte = |byte: u8| match byte {
        b'"' | b'\\' | b'?' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    text.bytes().map(escape_byte).collect()
}

/// Returns `text` as the lines of a block comment, without any character that could end or continue one.
pub(super) fn wrap_comment(text: &str) -> String {
    let mut lines = Vec::<String>::new();
    for word in text.split(|character: char| !character.is_ascii_graphic() || "*\\?".contains(character)) {
        match lines.last_mut().filter(|line| line.len() + word.len() < LINE_WIDTH) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.into()),
        }
    }
    lines.join("\n * ")
}

/// Returns indented lines of `items`, each followed by a comma.
pub(super) fn wrap_items(items: impl IntoIterator<Item = impl Display>) -> String {
    let (mut text, mut line_start) = (String::new(), 0);
    for item in items {
        if text.len() - line_start > LINE_WIDTH {
            text.push('\n');
            line_start = text.len();
        }
        let separator = if text.len() == line_start { "    " } else { " " };
        write!(text, "{separator}{item},").expect("writing to a String cannot fail");
    }
    text
}
